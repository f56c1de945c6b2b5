"""An ordinary Accelerate program."""

import time

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator()
torch.manual_seed(0)
inputs, model = torch.randn(512, 8), torch.nn.Linear(8, 1)
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=16)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)

seen = 0
for batch, targets in loader:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(batch), targets))
    optimizer.step()
    seen += len(accelerator.gather(targets))
accelerator.print(f"{accelerator.num_processes} processes saw {seen} samples in {accelerator.mixed_precision}")
accelerator.end_training()
time.sleep(0.1)  # On CPUs, gloo can abort a process that exits at once.
