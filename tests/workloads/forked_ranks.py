"""Run the trainer's ranks as forks of one process, so that torch is imported only once. SIGTERM goes to all."""

import multiprocessing
import os
import signal
import sys

import torch

from hpcjobs.workloads.cifar.__main__ import main


def train(rank):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    sys.exit(main())


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)], lr=1)  # The first optimiser imports torch's compiler.
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=train, args=(rank,)) for rank in range(int(os.environ["WORLD_SIZE"]))]
    for rank in ranks:
        rank.start()
    signal.signal(signal.SIGTERM, lambda *_: [rank.terminate() for rank in ranks])
    for rank in ranks:
        rank.join()
    sys.exit(max(abs(rank.exitcode) for rank in ranks))
