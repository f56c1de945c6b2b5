"""The checks of one rank's build, CPU and GPUs."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch

from hpcjobs.runtime import compat, devices
from hpcjobs.runtime.errors import JobError, failure, first_line
from hpcjobs.runtime.precision import a_card

from .convolution import Convolution
from .facts import Facts, Gpu
from .isolation import Progress, Step
from .options import Options
from .shares import gpus_to_check, promised_gpus

_GPU_FIX = "try another torch build, or another node; if only this node fails, tell the cluster's administrators"


def describe_build(facts: Facts) -> None:
    """Opens no GPU and starts no threads, so the process can still fork."""
    facts.torch = str(torch.__version__)
    facts.cuda = torch.version.cuda
    facts.rocm = getattr(torch.version, "hip", None)
    facts.kernels = compat.compiled_kernels()


def examine(progress: Progress[Facts], options: Options, world_size: int) -> None:
    facts = progress.state
    convolution = Convolution()
    facts.threads = torch.get_num_threads()
    facts.cpu_seconds = convolution.seconds(torch.device("cpu"))

    progress.begin(Step("looking for GPUs", _GPU_FIX, options.timeout))
    own = devices.choose_device(options.device, facts.local_rank, os.environ)
    facts.device = str(own)
    if own.type == "cpu":
        facts.precision, facts.precision_reason = devices.precision_for(options.precision, own)
        return

    _describe_libraries(facts)
    visible = torch.cuda.device_count()
    _require_all_promised(facts, visible)
    for index in gpus_to_check(own.index, visible, world_size, os.environ):
        step = Step(f"checking cuda:{index}", _GPU_FIX, options.timeout)
        progress.begin(step)
        try:
            gpu = _describe_gpu(index)
            facts.gpus.append(gpu)
            progress.begin(step)
            _check_gpu(gpu, facts, convolution, options.precision)
        except JobError as error:
            facts.add_problem(error)
        except RuntimeError as error:
            facts.add_problem(step.failure(f"failed: {first_line(error)}"))


def _describe_libraries(facts: Facts) -> None:
    cudnn: Any = torch.backends.cudnn
    # A build may lack either. One that is there and broken fails the convolution or the all-reduce.
    with contextlib.suppress(Exception):
        facts.cudnn = str(cudnn.version() or "") or None
    with contextlib.suppress(Exception):
        facts.nccl = ".".join(map(str, compat.nccl_version()))


def _require_all_promised(facts: Facts, visible: int) -> None:
    promised = promised_gpus(os.environ)
    if promised and visible < promised:
        fix = "compare with nvidia-smi or rocm-smi in the job, and tell the cluster's administrators"
        facts.add_problem(failure(f"the job was given {promised} GPUs here, but torch sees {visible}", fix))


def _describe_gpu(index: int) -> Gpu:
    card = torch.cuda.get_device_properties(index)
    capability = compat.gfx_target(card) if getattr(torch.version, "hip", None) else f"{card.major}.{card.minor}"
    return Gpu(index, card.name, capability, card.total_memory)


def _check_gpu(gpu: Gpu, facts: Facts, convolution: Convolution, asked_precision: str) -> None:
    device = torch.device("cuda", gpu.index)
    is_own = str(device) == facts.device
    try:
        _prove_kernels(gpu, facts, device)
        choice = devices.precision_for(asked_precision, device)
        if is_own:
            facts.precision, facts.precision_reason = choice
        for precision in dict.fromkeys(("fp32", choice.precision)):
            if not convolution.is_right(device, precision):
                raise failure(f"{device} ({gpu.name}) gets a convolution in {precision} wrong", _GPU_FIX)
        gpu.seconds = convolution.seconds(device)
        if is_own:
            facts.gpu_seconds = gpu.seconds
    finally:
        with contextlib.suppress(RuntimeError):  # After a failure too: a full card is a common cause.
            gpu.free_bytes = compat.free_memory(gpu.index)
            gpu.allocated_bytes = torch.cuda.memory_allocated(device)
            gpu.reserved_bytes = torch.cuda.memory_reserved(device)


def _prove_kernels(gpu: Gpu, facts: Facts, device: torch.device) -> None:
    try:
        devices.activate(device)
    except JobError as error:
        if not any(sign in str(error) for sign in ("no kernel image", "invalid device function", "NoBinaryForGpu")):
            raise
        gpu.has_kernels = False
        held = f" (it has {' '.join(facts.kernels)})" if facts.kernels else ""
        raise failure(
            f"torch {facts.torch} has no kernels for {device}, {a_card(gpu.name)} of capability {gpu.capability}{held}",
            "use a torch build that has kernels for this card; `hpcjobs check` names one",
        ) from None
    gpu.has_kernels = True
