"""The ways to spread one model over the ranks."""

from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformer import Block, Transformer

_SHARDING = {
    "fsdp_no": ShardingStrategy.NO_SHARD,
    "fsdp_grad_op": ShardingStrategy.SHARD_GRAD_OP,
    "fsdp_full": ShardingStrategy.FULL_SHARD,
}
NAMES = ("ddp", *_SHARDING, "tp")


def spread(model: Transformer, strategy: str, tp_size: int, device: torch.device) -> nn.Module:
    if strategy == "ddp":
        return nn.parallel.DistributedDataParallel(model.to(device))
    if strategy == "tp":
        return _tensor_parallel(model.to(device), tp_size, device)
    return FullyShardedDataParallel(
        model,
        sharding_strategy=_SHARDING[strategy],
        auto_wrap_policy=ModuleWrapPolicy([Block]),
        device_id=device,
        use_orig_params=True,
    )


def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
    """An optimizer updates a group in one operation, which cannot span device meshes."""
    by_mesh = defaultdict(list)
    for parameter in model.parameters():
        by_mesh[getattr(parameter, "device_mesh", None)].append(parameter)
    return [{"params": parameters} for parameters in by_mesh.values()]


def _tensor_parallel(model: Transformer, tp_size: int, device: torch.device) -> nn.Module:
    """Neighbouring ranks split each block between them, and each such group is one replica."""
    replicas = dist.get_world_size() // tp_size
    mesh = init_device_mesh(device.type, (replicas, 1, tp_size), mesh_dim_names=("replica", "shard", "tensor"))
    for block in model.blocks:
        plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        parallelize_module(block, mesh["tensor"], plan | {name: RowwiseParallel() for name in ("mix", "down")})
    if replicas > 1:
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh["replica", "shard"])  # with one shard, it only averages the gradients
    return model
