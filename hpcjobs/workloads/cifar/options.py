"""The command line."""

from __future__ import annotations

import argparse
import math
import os
from functools import partial
from pathlib import Path
from typing import Callable, NamedTuple

from hpcjobs.workloads.common.arguments import Parser, usual_data

from ..hdf5 import SUFFIXES
from .presets import PRESETS

SYNTHETIC = "synthetic"
STRATEGIES = ("ddp", "model-parallel", "ddp-model-parallel", "data-parallel")


class Options(NamedTuple):
    data: str
    out: str | None
    model: str
    preset: str
    epochs: float
    batch_size: int
    max_steps: int | None
    lr: float | None
    precision: str
    device: str
    seed: int
    checkpoint_seconds: float
    download_only: bool
    strategy: str
    loading: str
    compile: bool
    deterministic: bool | None
    tf32: bool
    eval_epochs: float | None

    @property
    def data_path(self) -> Path:
        return Path(os.path.abspath(os.path.expanduser(self.data)))

    @property
    def data_is_hdf5(self) -> bool:
        return self.data_path.suffix in SUFFIXES


def parse_options(arguments: list[str] | None) -> Options:
    parser = _parser()
    parsed = parser.parse_args(arguments)
    preset = PRESETS[parsed.preset]
    parsed.epochs = parsed.epochs or preset.epochs
    parsed.batch_size = parsed.batch_size or preset.batch_size
    options = Options(**vars(parsed))
    if options.loading == "stream" and not options.data_is_hdf5:
        parser.error("--loading stream needs an HDF5 file as --data")
    if options.compile and options.strategy == "data-parallel":
        parser.error("--compile does not work with --strategy data-parallel")
    return options


def _parser() -> Parser:
    parser = Parser("cifar", "Train on CIFAR-10, alone or under torchrun or srun. A stopped run resumes from --out.")
    count = _number(int, "a whole number above 0", lambda value: value > 0)
    amount = _number(float, "a number above 0", lambda value: 0 < value < math.inf)
    seed = _number(int, "a whole number from 0 to 4294967295", lambda value: 0 <= value < 2**32)
    add = parser.add_argument
    add(
        "--data",
        default=usual_data(),
        help="the data's folder, an .h5 file, or `synthetic` (default: $HPCJOBS_CIFAR_DATA, else ./data)",
    )
    add("--download-only", action="store_true", help="fetch the data and exit")
    add("--loading", choices=("preload", "stream"), default="preload", help="of an HDF5 file (default: preload)")
    add("--out", help="the folder for results and the checkpoint (default: $HPCJOBS_RUN_DIR, else the current one)")
    add("--model", choices=("fast", "resnet18"), default="fast", help="(default: fast)")
    add("--preset", choices=tuple(PRESETS), default="default", help="the fast net's width, epochs and batch size")
    add("--epochs", type=amount, help="may be a fraction (default: the preset's)")
    add("--batch-size", type=count, help="images in a step, over all ranks (default: the preset's)")
    add("--max-steps", type=count, help="shorten the run, and its schedule, to this many steps")
    add("--lr", type=amount, help="the peak learning rate (default: set by the model and the batch size)")
    parser.add_precision()
    parser.add_device()
    add("--strategy", choices=STRATEGIES, default="ddp", help="how to use several GPUs (default: ddp)")
    switch = partial(add, nargs="?", type=_true_or_false, const=True, metavar="true|false")
    switch("--compile", default=False, help="use torch.compile where it works")
    switch("--deterministic", help="use only GPU kernels that repeat exactly (default: true, but not in best or ROCm)")
    switch("--tf32", default=True, help="let fp32 use TF32 on cards that have it (default: true)")
    add("--eval-epochs", type=amount, help="also measure the accuracy every this many epochs")
    add("--seed", type=seed, default=0, help="(default: 0)")
    add("--checkpoint-seconds", type=amount, default=300, help="the time between checkpoints (default: 300)")
    return parser


def _true_or_false(text: str) -> bool:
    if text not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text == "true"


def _number(convert: Callable[[str], float], wanted: str, fits: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if fits(convert(text)):
                return convert(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse
