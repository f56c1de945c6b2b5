"""Finds the minimum of a parabola by gradient descent, and logs the loss for TensorBoard."""

import argparse

from tensorboard.summary import Writer

parser = argparse.ArgumentParser()
parser.add_argument("--logdir", required=True)
parser.add_argument("--steps", type=int, default=100)
options = parser.parse_args()

writer, weight = Writer(options.logdir), 0.0
for step in range(options.steps):
    weight -= 0.05 * 2 * (weight - 3)
    writer.add_scalar("loss", (weight - 3) ** 2, step)
writer.close()
print(f"weight {weight:.3f}")
