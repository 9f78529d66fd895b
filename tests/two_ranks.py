"""Trains a converted model on two gloo ranks; each compares it with the original in one process."""

import copy
import os
import sys

import torch
from torch import distributed, nn

from portable_kernels.torch import convert


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        optimiser.zero_grad()
        (model(x) - x).square().mean().backward()
        optimiser.step()
    return list(model.parameters())


def main(rank, store):
    os.environ["LOCAL_RANK"] = str(rank)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16), nn.RMSNorm(16))
    batches = torch.randn(4, 12, 16)
    wanted = train(copy.deepcopy(model), batches)
    found = train(nn.parallel.DistributedDataParallel(convert(model)), batches[:, rank::2])
    torch.testing.assert_close(found, wanted)
    os.write(1, b"equal\n")
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (sys.argv[1],), nprocs=2)
