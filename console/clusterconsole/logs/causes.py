"""The causes that a verdict can name. The rules that recognise them in a log are in rules.txt."""

from msgspec import Struct


class Cause(Struct, frozen=True):
    summary: str
    fix: str
    retryable: bool = False


CAUSES: dict[str, Cause] = {
    "batch_size_mismatch": Cause(
        "The batch sizes do not fit the number of ranks",
        "Make the global batch equal micro batch x accumulation steps x data-parallel size, "
        "and check that every node joined.",
    ),
    "collective_timeout": Cause(
        "A collective operation timed out waiting for a rank",
        "Find the rank that did not report the timeout: it was stuck, slow or on another code path. "
        "If it was only slow, raise the process group's timeout (HCCL_EXEC_TIMEOUT on Ascend).",
        retryable=True,
    ),
    "cuda_version_mismatch": Cause(
        "The driver, the toolkit and the framework's build do not match",
        "Install a torch build that suits the driver and the cards, and point CUDA_HOME at a toolkit "
        "of the same version (on Ascend, match torch_npu to CANN).",
    ),
    "device_oom": Cause(
        "A card ran out of memory",
        "Lower the micro batch or sequence length, turn on gradient checkpointing or shard more; "
        "`clusterconsole clean` shows anything else that holds the card.",
    ),
    "disk_full": Cause(
        "A disk or a quota is full",
        "Free space, keep fewer checkpoints, or move the output and cache folders to a larger disk.",
    ),
    "hardware_fault": Cause(
        "A card or one of its links reported a fault",
        "Leave the node out with --exclude, and have its cards and kernel log checked.",
        retryable=True,
    ),
    "host_oom": Cause(
        "The node ran out of RAM",
        "Use fewer data-loader workers, offload less to the CPU, or raise the container's memory limit; "
        "`dmesg` on the node shows the kernel's OOM kills.",
        retryable=True,
    ),
    "ib_error": Cause(
        "The InfiniBand or RoCE network failed",
        "Check the ports with `ibstat`, then NCCL_IB_HCA, NCCL_IB_GID_INDEX and `ulimit -l`. "
        "NCCL_IB_DISABLE=1 falls back to slower sockets.",
        retryable=True,
    ),
    "missing_module": Cause(
        "A Python module or a library is missing",
        "Install it on every node, or activate the right environment in the job's `setup`.",
    ),
    "missing_path": Cause(
        "A file or folder is missing",
        "Correct the path or copy the file to every node; list it under `needs.paths` to have it checked.",
    ),
    "nan_loss": Cause(
        "The loss is no longer a number",
        "Resume from an earlier checkpoint with a lower learning rate, use bf16 in place of fp16, "
        "and look for bad samples.",
    ),
    "op_build_failed": Cause(
        "A native extension could not be built",
        "Install what the build needs (ninja, a recent compiler, the toolkit, libaio), "
        "then delete its folder under ~/.cache/torch_extensions.",
    ),
    "parallel_size_mismatch": Cause(
        "The parallel sizes do not fit the world size or the model",
        "Choose tensor, pipeline, context and expert sizes that divide the ranks, heads and layers.",
    ),
    "port_in_use": Cause(
        "A port is already taken",
        "Clear leftovers with `clusterconsole clean`, or drop `port` from the job to get a free one.",
        retryable=True,
    ),
    "ray_resources_unavailable": Cause(
        "The Ray cluster has fewer resources than the job asks for",
        "Match the job's node and card counts to the cluster, and check that every node joined.",
    ),
    "ray_version_mismatch": Cause(
        "Ray or Python differs between the nodes",
        "Use the same Ray and Python versions, to the patch, on every node.",
    ),
    "rendezvous_timeout": Cause(
        "The ranks did not all meet at start-up",
        "Check that every node started and can reach the master's address and port.",
        retryable=True,
    ),
    "shm_too_small": Cause(
        "Shared memory (/dev/shm) is too small",
        "Enlarge /dev/shm (in Docker, --shm-size or --ipc=host), or use fewer data-loader workers.",
    ),
    "too_many_open_files": Cause(
        "A process ran out of file descriptors",
        "Add `ulimit -n 65536` to the job's `setup`, or use fewer data-loader workers.",
    ),
    "user_exception": Cause(
        "The training code raised an exception",
        "Read the traceback above the quoted line.",
        retryable=True,
    ),
    "wrong_nic": Cause(
        "The ranks used a network interface that is absent or cannot reach the others",
        "Set `nic` in the inventory, and remove any NCCL_, GLOO_ or HCCL_SOCKET_IFNAME that the script sets.",
    ),
    "rank_killed": Cause(
        "A rank was killed by a signal",
        "Look in the node's kernel log for a crash or an OOM kill, and ask whether someone ended it.",
        retryable=True,
    ),
    "rank_stalled": Cause(
        "A rank stopped making progress",
        "See where it waits with `py-spy dump`; stop the run if it does not recover.",
        retryable=True,
    ),
    "node_lost": Cause(
        "A node went down during the run",
        "Find out why it restarted, or leave it out with --exclude.",
        retryable=True,
    ),
    "timeout": Cause(
        "The job ran past its time limit",
        "Raise `timeout`, or set `on_timeout: succeed` if reaching it is the plan.",
    ),
    "unknown": Cause(
        "The log shows a failure but not its cause",
        "Read the log around the quoted line, and the other nodes' logs from the same moment.",
        retryable=True,
    ),
}
