"""An ordinary DeepSpeed program, with ZeRO."""

import argparse
import time

import deepspeed
import torch

parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--local_rank", type=int, default=-1)
options = parser.parse_args()

model = torch.nn.Linear(8, 1)
engine, *_ = deepspeed.initialize(args=options, model=model, model_parameters=model.parameters())
for _ in range(20):
    inputs = torch.randn(16, 8, device=engine.device)
    engine.backward(torch.nn.functional.mse_loss(engine(inputs), inputs.sum(1, keepdim=True)))
    engine.step()
print(f"rank {engine.global_rank} of {engine.world_size} has weights that sum to {model.weight.sum():.5f}")
torch.distributed.destroy_process_group()
time.sleep(0.1)  # On CPUs, gloo can abort a process that exits at once.
