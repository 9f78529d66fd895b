"""Trains converted models on two gloo ranks, and splits tensors among them. Each rank checks."""

import copy
import os
import sys

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch_harness import kernels_run

import portable_kernels as pk
from portable_kernels.torch import convert, explain


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        optimiser.zero_grad()
        (model(x) - x).square().mean().backward()
        optimiser.step()
    return list(model.parameters())


def sharded_layers(model, batches, wanted, mesh):
    for is_first in (True, False):
        own = copy.deepcopy(model)
        for layer in [*(convert(own) if is_first else own), own]:
            fully_shard(layer, mesh=mesh)
        assert [row.converted for row in explain(convert(own))] == [True, True]
        with kernels_run():
            found = train(own, batches)
        torch.testing.assert_close([p.full_tensor() for p in found], wanted)


def sequence_parallel(mesh):
    x, original = torch.randn(2, 6, 16), nn.RMSNorm(16)
    original(x).sin().sum().backward()
    layer = parallelize_module(convert(nn.RMSNorm(16)), mesh, SequenceParallel())
    with kernels_run():
        y = layer(x.chunk(2, 1)[mesh.get_rank()])
    y.to_local().sin().sum().backward()
    assert y.placements == (Shard(1),)
    torch.testing.assert_close(y.full_tensor(), original(x))
    torch.testing.assert_close(layer.weight.grad.full_tensor(), original.weight.grad)
    with kernels_run(False):
        plain = convert(nn.LayerNorm(16, elementwise_affine=False))
        plain(distribute_tensor(x, mesh, [Shard(2)]))
    with pytest.raises(pk.InputError, match="weight is a plain tensor"):
        pk.rms_norm(y, original.weight)


def split_arguments(mesh):
    real, whole = torch.randn(5, 2, 3, 4), torch.cfloat
    for function, x, weight, free_axes in [
        (pk.layer_norm, real, torch.randn(4), (0, 2)),
        (pk.spectral_conv, real, torch.randn(2, 3, 2, 2, dtype=whole), (0,)),
        (pk.complex_conv2d, real.to(whole), torch.randn(3, 2, 2, 2, dtype=whole), (0,)),
    ]:
        leaves = [x.clone().requires_grad_(), weight.requires_grad_()]
        wanted = function(*leaves)
        gradients = torch.autograd.grad(wanted, leaves, wanted)
        for axis in (*free_axes, 3):
            places = [Shard(axis)], [Replicate()]
            parts = [distribute_tensor(t, mesh, p) for t, p in zip(leaves, places, strict=True)]
            with CommDebugMode() as traffic:
                y = function(*parts)
            assert (traffic.get_total_counts() == 0) == (axis in free_axes)
            found = [t.full_tensor() for t in (y, *torch.autograd.grad(y, parts, y))]
            torch.testing.assert_close(found, [wanted, *gradients], rtol=1e-4, atol=1e-4)


def main(rank, store):
    os.environ["LOCAL_RANK"] = str(rank)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16), nn.RMSNorm(16))
    batches = torch.randn(4, 12, 16)
    wanted = train(copy.deepcopy(model), batches)
    mesh = init_device_mesh("cpu", (2,))
    sharded_layers(model, batches[:, rank::2], wanted, mesh)
    sequence_parallel(mesh)
    split_arguments(mesh)
    found = train(nn.parallel.DistributedDataParallel(convert(model)), batches[:, rank::2])
    torch.testing.assert_close(found, wanted)
    os.write(1, b"equal\n")
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (sys.argv[1],), nprocs=2)
