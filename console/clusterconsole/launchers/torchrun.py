"""torchrun with a static rendezvous, so that node and rank numbers are the ones we show."""

from clusterconsole.launchers.launch import Command, Setting, ranks_of
from clusterconsole.launchers.ranks import launch_ranks


def command(setting: Setting, node_rank: int) -> Command:
    seat = setting.placement.seats[node_rank]
    launcher = [
        "torch.distributed.run",
        f"--nnodes={len(setting.placement.seats)}",
        f"--nproc_per_node={ranks_of(seat)}",
        f"--node_rank={node_rank}",
        f"--master_addr={setting.master_address}",
        f"--master_port={setting.master_port}",
    ]
    return launch_ranks(setting, seat, launcher, pass_local_rank=False)
