"""Fits a line with DistributedDataParallel."""

import argparse
import time

import torch
import torch.distributed as dist
from regression import batch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100)
options = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
line = torch.nn.Linear(1, 1, bias=False)
model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for _ in range(options.steps):
    inputs, targets = batch()
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
if dist.get_rank() == 0:
    print(f"{dist.get_world_size()} ranks found the slope {line.weight.item():.2f}")
dist.destroy_process_group()
time.sleep(0.1)  # On CPUs, gloo can abort a process that exits at once.
