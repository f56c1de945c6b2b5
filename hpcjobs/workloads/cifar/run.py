"""A run from start to end: join the job, get the data, train, evaluate, write the results."""

from __future__ import annotations

import re

import torch

from hpcjobs.runtime import Job, compat, start
from hpcjobs.runtime.devices import device_name
from hpcjobs.runtime.errors import JobError, failure, first_line
from hpcjobs.runtime.group import Group
from hpcjobs.runtime.placement import Ranks
from hpcjobs.workloads.common.console import complain
from hpcjobs.workloads.common.metrics import METRICS_FILE, prepare_folder

from ..hdf5.reading import ReadFailure
from . import results
from .assignment import check_layout, smallest_share
from .datasets import Dataset
from .evaluation import Accuracy
from .learner import Learner
from .log import log
from .loop import Loop
from .models import build_model
from .options import SYNTHETIC, Options
from .presets import PRESETS
from .sources import load_data
from .tuning import Tuning, tune_for

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory")
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|Timed out waiting|NCCL (error|communicator)")
_COMPILER_MODULES = ("torch._dynamo", "torch._inductor")
_DATA_LABELS = {SYNTHETIC: "SYNTHETIC data", "cifar-10": "CIFAR-10"}


def run(options: Options) -> None:
    all_gpus = options.strategy != "ddp"
    try:
        with start(precision=options.precision, device=options.device, folder=options.out, all_gpus=all_gpus) as job:
            _run_in(job, options)
    except RuntimeError as error:
        if _OUT_OF_MEMORY.search(str(error)):
            fix = "lower --batch-size, or ask for more memory or GPUs"
            raise failure(
                first_line(error), f"{fix}, or use `--loading stream`" if options.data_is_hdf5 else fix
            ) from None
        if _LOST_PEER.search(str(error)):
            cause = f"lost contact with another rank: {first_line(error)}"
            raise failure(cause, "look for an earlier error from that rank or its node") from None
        if type(error).__module__.startswith(_COMPILER_MODULES):
            reason = first_line(getattr(error, "inner_exception", error))
            raise failure(f"torch.compile failed: {reason}", "load a C++ compiler, or leave out --compile") from None
        raise


def _run_in(job: Job, options: Options) -> None:
    group = Group(Ranks(job.rank, job.local_rank, job.world_size), job.device)
    try:
        _train_and_evaluate(job, group, options)
    except ReadFailure:  # Only the rank that read the bad image knows of it.
        raise
    except JobError as error:  # Every rank has this same error, so one says it.
        if job.rank == 0:
            complain("cifar", error)
        group.wait_for_all()
        raise SystemExit(1) from None


def _train_and_evaluate(job: Job, group: Group, options: Options) -> None:
    tuning = tune_for(job.device, options)
    if job.rank == 0:
        log(f"{job.world_size} rank(s) on {device_name(job.device)}, torch {torch.__version__}")
        log(f"precision {job.precision}, because {job.precision_reason}")
        for note in tuning.notes(job.precision):
            log(note)
    _require_a_working_layout(job, group, options)
    options = options._replace(compile=options.compile and _can_compile(job, group))
    data = load_data(options, group)
    total_steps = _total_steps(options, len(data.train.labels))
    with group.failing_together():
        model = build_model(options, data)
    learner = Learner(job, options, model, data.train, total_steps)
    if job.rank == 0:
        _announce(job, options, data, learner)

    loop = Loop(job, group, options, learner, data)
    loop.resume()
    with group.failing_together():
        if job.rank == 0:
            prepare_folder(job.folder)
    if not loop.run():
        return
    accuracy = loop.measure(PRESETS[options.preset].test_views)
    (cpu_seconds,) = group.sum([loop.cpu_seconds])
    with group.failing_together():
        if job.rank == 0:
            _report(job, options, tuning, data, learner, loop, accuracy, cpu_seconds)


def _require_a_working_layout(job: Job, group: Group, options: Options) -> None:
    devices = len(job.devices)
    fewest, most = map(abs, group.min([devices, -devices]))
    if fewest != most:
        raise failure(
            f"the processes have from {fewest:.0f} to {most:.0f} GPUs each", "give every node the same `gpus`"
        )
    with group.failing_together():
        check_layout(options.strategy, job.world_size, devices if job.device.type == "cuda" else 0)
    each = 2 if options.model == "resnet18" else 1  # Its last batch norms see one value for each image.
    if smallest_share(options.strategy, options.batch_size, job.world_size, devices) < each:
        copies = devices if options.strategy == "data-parallel" else job.world_size
        raise failure(
            f"a batch of {options.batch_size} cannot give {copies} device(s) {each} image(s) each",
            f"use `--batch-size {each * copies}` or a multiple",
        )


def _can_compile(job: Job, group: Group) -> bool:
    """One recipe may land on old and new cards, so an old one costs a note and not the job."""
    obstacle = next(filter(None, map(compat.why_not_compile, job.devices)), None)
    everywhere = bool(group.min([obstacle is None])[0])
    if not everywhere and job.rank == 0:
        log(f"not compiling: {obstacle or 'another rank cannot'}")
    return everywhere


def _total_steps(options: Options, images: int) -> int:
    if options.batch_size > images:
        raise failure(f"a batch of {options.batch_size} exceeds the {images} training images", "lower --batch-size")
    steps = max(1, round(options.epochs * (images // options.batch_size)))
    return min(steps, options.max_steps or steps)


def _announce(job: Job, options: Options, data: Dataset, learner: Learner) -> None:
    source = "SYNTHETIC (not CIFAR-10)" if data.name == SYNTHETIC else _DATA_LABELS.get(data.name, data.name)
    if options.data != SYNTHETIC:
        source += f" {'streamed ' if options.loading == 'stream' else ''}from {options.data_path}"
    log(f"data: {source}, {len(data.train.labels)} training and {len(data.test.labels)} test images")
    log(f"model {options.model}, preset {options.preset}: {learner.total_steps} steps of {options.batch_size} images")
    if options.strategy == "data-parallel":
        log(f"strategy data-parallel: copies on {' '.join(map(str, job.devices))}")
    elif options.strategy != "ddp":
        log(f"strategy {options.strategy}: layers on {' '.join(map(str, learner.spread.layer_devices))}")


def _report(
    job: Job,
    options: Options,
    tuning: Tuning,
    data: Dataset,
    learner: Learner,
    loop: Loop,
    accuracy: Accuracy,
    cpu_seconds: float,
) -> None:
    speed = learner.steps * options.batch_size / loop.seconds
    views = PRESETS[options.preset].test_views
    pace = loop.pace.metrics(options.batch_size)
    metrics = {
        "data": data.name,
        "train_images": len(data.train.labels),
        "test_images": len(data.test.labels),
        "accuracy": accuracy.plain,
        "accuracy_mirrored": accuracy.mirrored,
        "accuracy_augmented": accuracy.augmented,
        "test_views": views,
        "images_per_second": round(speed, 1),
        "train_seconds": round(loop.seconds, 3),
        "train_cpu_seconds": round(cpu_seconds, 3),
        **pace,
        "steps": learner.steps,
        "resumes": loop.resumes,
        **{name: getattr(options, name) for name in ("model", "preset", "batch_size", "seed", "strategy", "compile")},
        "precision": job.precision,
        **tuning._asdict(),
        "device": device_name(job.device),
        "world_size": job.world_size,
        "devices_per_rank": len(job.devices),
        "torch": str(torch.__version__),
        "history": loop.history,
    }
    results.write_results(job.folder, learner.model, metrics)
    more_views = f", {accuracy.augmented:.2%} with {views} mirrored and shifted views" if views > 2 else ""
    log(
        f"accuracy {accuracy.plain:.2%} on {_DATA_LABELS.get(data.name, data.name)} ({accuracy.mirrored:.2%} with "
        f"mirror images{more_views}), after {loop.seconds:.1f} s at {speed:.0f} images a second"
    )
    if steady := pace["steady_images_per_second"]:
        log(f"{steady:.0f} images a second, apart from {pace['warmup_seconds']:.1f} s of warm-up")
    log(f"wrote {job.folder / METRICS_FILE}")
