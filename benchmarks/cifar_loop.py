"""Compare the training loop's throughput with that of the bare model step on ready tensors.

The two take turns, ten steps at a time, through the preset's image sizes. The loop adds augmentation, shrinking, the
stop request, the loss check and progress. Under torchrun the bare step includes DDP's all-reduce.

python benchmarks/cifar_loop.py [--rounds 10] [--profile] [the trainer's flags]
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from functools import partial

import torch

from hpcjobs import runtime
from hpcjobs.runtime.group import Group
from hpcjobs.runtime.placement import Ranks
from hpcjobs.workloads.cifar.learner import Learner
from hpcjobs.workloads.cifar.loop import Loop
from hpcjobs.workloads.cifar.models import build_model
from hpcjobs.workloads.cifar.options import parse_options
from hpcjobs.workloads.cifar.sources import load_data
from hpcjobs.workloads.cifar.tuning import tune_for

STEPS = 10  # The loop checks the loss once in so many.


def timed(learner: Learner, work: Callable[[], object]) -> torch.Tensor:
    """Wall and CPU seconds of the whole schedule."""
    learner.steps = 0
    wall, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return torch.tensor([time.perf_counter() - wall, time.process_time() - cpu])


def bare_steps(learner: Learner, batches: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    losses = [learner.learn(*batch) for batch in batches]
    losses[-1].item()  # Waits for the device.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=10, help="each is loop, bare, bare, loop")
    parser.add_argument("--profile", action="store_true", help="also list the loop's costliest operators")
    arguments, flags = parser.parse_known_args()
    options = parse_options(flags)._replace(checkpoint_seconds=float("inf"))
    with runtime.start(precision=options.precision, device=options.device, all_gpus=options.strategy != "ddp") as job:
        group = Group(Ranks(job.rank, job.local_rank, job.world_size), job.device)
        data = load_data(options, group)
        tune_for(job.device, options)
        learner = Learner(job, options, build_model(options, data), data.train, STEPS)
        sides: dict[str, Callable[[], object]] = {
            "loop": Loop(job, group, options, learner, data).run,
            "bare": partial(bare_steps, learner, [learner.batch_at(step) for step in range(STEPS)]),
        }
        timed(learner, sides["loop"])  # Warm-up.
        seconds = {name: torch.zeros(2) for name in sides}
        for name in ("loop", "bare", "bare", "loop") * arguments.rounds:
            seconds[name] += timed(learner, sides[name])
        if job.rank == 0:
            images = 2 * arguments.rounds * STEPS * options.batch_size
            for name, (wall, cpu) in seconds.items():
                print(f"{name}: {images / wall:.0f} images a second, {images / cpu:.0f} a CPU second of rank 0")
            wall, cpu = seconds["bare"] / seconds["loop"]
            print(f"the loop reaches {wall:.1%} of the bare step by the clock, and {cpu:.1%} by CPU time")
        if arguments.profile:
            with torch.profiler.profile() as profile:
                timed(learner, sides["loop"])
            if job.rank == 0:
                print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=15))


if __name__ == "__main__":
    main()
