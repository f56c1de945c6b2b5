"""The first ten minutes on a GPU: the GPU tests, the probe, each precision, `best` and the baseline, as one table.

Without a GPU it runs a few steps of what a CPU can do, and lists what it left out. Its status is 1 if anything failed.

python benchmarks/cifar_first_gpu.py [--data FOLDER] [--out FOLDER]
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hpcjobs.runtime import JobError, compat, devices
from hpcjobs.runtime.precision import PRECISIONS
from hpcjobs.workloads.cifar.download import ensure_data
from hpcjobs.workloads.common.arguments import usual_data

CHECKOUT = Path(__file__).absolute().parents[1]
GPU_TESTS = (str(CHECKOUT / "tests/workloads"), "-k", "test_cifar_gpus or real_gpus")
BRIEFLY = ("--max-steps", "10", "--batch-size", "16")
COLUMNS = ("Run", "Result", "Steps", "Seconds", "Warm-up seconds", "Images a second")

Cells = list[object]


class Trial(NamedTuple):
    name: str
    arguments: tuple[str, ...]  # Python's.
    read: Callable[[Path], Cells]  # From its folder.
    obstacle: str | None = None


def last_line(file: Path) -> str:
    return file.read_text(errors="replace").strip().rpartition("\n")[2]


def read_tests(folder: Path) -> Cells:
    return [last_line(folder / "stdout")]


def read_probe(folder: Path) -> Cells:
    return [json.loads((folder / "metrics.json").read_text())["verdict"]]


def read_trainer(folder: Path) -> Cells:
    run = json.loads((folder / "metrics.json").read_text())
    precision = "fp32 with TF32" if run["tf32"] and run["precision"] == "fp32" else run["precision"]
    result = f"{run['accuracy']:.2%}; {run['accuracy_augmented']:.2%} with {run['test_views']} views; {precision}"
    return [result, *rounded(run, "steps", "train_seconds", "warmup_seconds", "steady_images_per_second")]


def read_baseline(folder: Path) -> Cells:
    run = json.loads(last_line(folder / "stdout"))
    return [f"{run['accuracy']:.2%}", *rounded(run, "steps", "train_seconds"), "", *rounded(run, "images_per_second")]


def rounded(run: dict[str, Any], *keys: str) -> Cells:
    return [f"{run[key]:,.{1 if key.endswith('seconds') else 0}f}" for key in keys]


def missing(*modules: str) -> str | None:
    return next((f"{name} is not installed" for name in modules if not importlib.util.find_spec(name)), None)


def unsupported(precision: str, device: torch.device) -> str | None:
    try:
        devices.precision_for(precision, device)
    except JobError as error:
        return str(error).partition("; fix: ")[0]
    return None


def plan(device: torch.device, data: Path, binary: bool) -> Iterator[Trial]:
    no_gpu = "there is no GPU" if device.type == "cpu" else None
    common = ("--data", str(data), *(BRIEFLY if no_gpu else ()))
    trainer = ("-m", "hpcjobs.workloads.cifar", "--out", ".", "--device", device.type, *common)
    yield Trial("probe", ("-m", "hpcjobs.workloads.probe", "--out", "."), read_probe)
    for precision in PRECISIONS:
        flags = ("--preset", "quick" if no_gpu else "default", "--precision", precision)
        yield Trial(f"{flags[1]} in {precision}", (*trainer, *flags), read_trainer, unsupported(precision, device))
    best = (*trainer, "--preset", "best")
    yield Trial("best", best, read_trainer, no_gpu and "it takes hours on a CPU")
    yield Trial("best compiled", (*best, "--compile"), read_trainer, no_gpu or compat.why_not_compile(device))
    baseline = (str(CHECKOUT / "benchmarks/cifar_baseline.py"), "--epochs", "1", *common)
    yield Trial("baseline", baseline, read_baseline, missing("torchvision") if binary else "it needs the binary layout")
    yield Trial("GPU tests", ("-m", "pytest", "-q", *GPU_TESTS), read_tests, no_gpu or missing("pytest"))


def attempt(trial: Trial, folder: Path) -> tuple[bool, Cells]:
    """Whether it succeeded, and its row."""
    folder.mkdir(parents=True, exist_ok=True)
    print(f"running {trial.name}, with its output in {folder}", file=sys.stderr, flush=True)
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        status = subprocess.run([sys.executable, *trial.arguments], cwd=folder, stdout=stdout, stderr=stderr).returncode
    if status:
        reason = last_line(folder / "stderr") or last_line(folder / "stdout")
        return False, [trial.name, f"**failed** with status {status}: {reason}"]
    return True, [trial.name, *trial.read(folder)]


def show_row(cells: Cells) -> None:
    texts = [str(cell).replace("|", "\\|") for cell in cells] + [""] * (len(COLUMNS) - len(cells))
    print(f"| {' | '.join(texts)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=usual_data(), help="CIFAR-10's folder; downloaded when absent")
    parser.add_argument("--out", type=Path, default="first-gpu", help="for each run's output (default: first-gpu)")
    arguments = parser.parse_args()
    try:
        device = devices.choose_device("auto", 0, os.environ)
        layout = ensure_data(arguments.data.expanduser().absolute())
        trials = list(plan(device, layout.folder, layout.binary))
        possible = [trial for trial in trials if not trial.obstacle]
        results = [attempt(trial, arguments.out / trial.name.replace(" ", "-")) for trial in possible]
    except (JobError, OSError) as error:
        sys.exit(f"error: {error}")

    print(f"{devices.device_name(device)}, torch {torch.__version__}, seed 0\n")
    show_row([*COLUMNS])
    print("|---" * len(COLUMNS) + "|")
    for _, row in results:
        show_row(row)
    notes = [f"Left out {trial.name}: {trial.obstacle}." for trial in trials if trial.obstacle]
    if device.type == "cpu":
        notes.append(f"There is no GPU, so each training was cut to `{' '.join(BRIEFLY)}`. Its figures mean little.")
    print("", *(f"- {note}" for note in notes), sep="\n")
    return 0 if all(succeeded for succeeded, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
