"""Count the operators that Python and autograd dispatch in one training step: the outermost `aten::` calls.

A fast GPU finishes small operators sooner than the next can be queued, so their number limits its speed.

python benchmarks/cifar_operators.py [--list] [the trainer's flags]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from hpcjobs import runtime
from hpcjobs.workloads.cifar.datasets import make_synthetic
from hpcjobs.workloads.cifar.learner import Learner
from hpcjobs.workloads.cifar.models import build_model
from hpcjobs.workloads.cifar.options import parse_options

STEPS = 100  # Of the schedule. The counted step is an early one, which may also shrink its images.


def is_outermost(event: Any) -> bool:
    parent = event.cpu_parent
    while parent and not parent.name.startswith("aten::"):
        parent = parent.cpu_parent
    return event.name.startswith("aten::") and not parent


def operators(work: Callable[[], object]) -> Counter[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return Counter(event.name for event in profile.events() if is_outermost(event))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--list", action="store_true", help="also name the operators")
    arguments, flags = parser.parse_known_args()
    options = parse_options(["--batch-size", "8", *flags])  # The count does not depend on the batch.
    data = make_synthetic()
    with runtime.start(precision=options.precision, device=options.device) as job:
        learner = Learner(job, options, build_model(options, data), data.train, STEPS)
        learner.step()
        step = operators(learner.step)
        batch = operators(partial(learner.batch_at, learner.steps))
        passes = operators(partial(learner.backward, *learner.batch_at(learner.steps)))
    for name, counted in {"batch": batch, "forward and backward": passes, "optimisers": step - batch - passes}.items():
        print(f"{name}: {sum(counted.values())}")
        if arguments.list:
            print("   ", ", ".join(f"{count} {operator[6:]}" for operator, count in counted.most_common()))
    print(f"total {sum(step.values())} operators a step")


if __name__ == "__main__":
    main()
