"""Every difference between torch 1.6 and the newest torch."""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import inspect
import io
import os
import pickle
import re
import tempfile
import types
from typing import Any, ContextManager

import torch
import torch.distributed as dist

VERSION = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
HAS_BF16_AUTOCAST = VERSION >= (1, 10)
SCALER_INFORMS_OPTIMIZERS = VERSION >= (2, 1)  # It sets `grad_scale` and `found_inf` on one that asks.

_any_torch: Any = torch  # For names that the newest torch has dropped or left untyped.


def autocast(device: torch.device, precision: str) -> ContextManager[Any]:
    if precision == "fp32":
        return contextlib.nullcontext()
    if HAS_BF16_AUTOCAST:
        return torch.autocast(device.type, dtype=torch.float16 if precision == "fp16" else torch.bfloat16)
    return torch.cuda.amp.autocast()


def grad_scaler(enabled: bool) -> torch.amp.GradScaler:
    if VERSION >= (2, 3):
        return torch.amp.GradScaler("cuda", enabled=enabled)
    return torch.cuda.amp.GradScaler(enabled=enabled)


def gfx_target(properties: object) -> str:
    """An AMD card's target without its feature flags. Old ROCm builds do not report one."""
    return str(getattr(properties, "gcnArchName", "unknown target")).partition(":")[0]


def lone_store() -> Any:
    """A store for a process group of one, which needs no port."""
    if hasattr(dist, "HashStore"):
        return dist.HashStore()
    descriptor, path = tempfile.mkstemp(prefix="hpcjobs-store-")  # The store removes its file.
    os.close(descriptor)
    return _any_torch.distributed.FileStore(path, 1)


def has_point_to_point(backend: str) -> bool:
    if backend != "nccl":
        return True
    return VERSION >= (1, 8) and nccl_version() >= (2, 7)


def nccl_version() -> tuple[int, ...]:
    version = _any_torch.cuda.nccl.version()
    if not isinstance(version, int):
        return tuple(version[:3])
    major, rest = divmod(version, 1000 if version < 10000 else 10000)  # Old torch gives 2.4.8 as 2408.
    return (major, *divmod(rest, 100))


def compiled_kernels() -> list[str]:
    """The cards that the build was compiled for. Up to 2.12, get_arch_list() is empty when no GPU is seen."""
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    return str(flags or "").split()


def free_memory(index: int) -> int | None:
    """Bytes that no process holds on GPU `index`, which must be the current one."""
    if hasattr(torch.cuda, "mem_get_info"):
        return torch.cuda.mem_get_info(index)[0]
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    except OSError:
        return None
    return None if status else free.value


def job_store(rank: int, world_size: int, timeout: datetime.timedelta) -> Any:
    """The key-value store at MASTER_ADDR: rank 0's, or torchrun's own where that holds the port."""
    store, _, _ = next(_any_torch.distributed.rendezvous("env://", rank, world_size, timeout=timeout))
    store.set_timeout(timeout)
    return store


def prefixed_store(prefix: str, store: Any) -> Any:
    return _any_torch.distributed.PrefixStore(prefix, store)


def ddp_without_buffer_sync() -> dict[str, bool]:
    """The DistributedDataParallel option that leaves each rank's buffers alone in a forward pass."""
    known = inspect.signature(torch.nn.parallel.DistributedDataParallel.__init__).parameters
    return {"forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False}


def eigh(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    values, vectors = torch.linalg.eigh(matrix) if VERSION >= (1, 8) else _any_torch.symeig(matrix, eigenvectors=True)
    return values, vectors


def best_memory_format(device: torch.device, precision: str) -> torch.memory_format:
    """Channels-last pays on tensor cores, and on CPUs once torch has kernels for it."""
    if device.type == "cpu":
        pays = VERSION >= (1, 13)
    else:
        pays = VERSION >= (1, 8) and (precision != "fp32" or (has_tf32(device) and torch.backends.cudnn.allow_tf32))
    return torch.channels_last if pays else torch.contiguous_format


def has_tf32(device: torch.device) -> bool:
    return VERSION >= (1, 7) and not getattr(torch.version, "hip", None) and _generation(device) >= 8


def allow_tf32(allowed: bool) -> None:
    """Convolutions use TF32 by default, and so did matrix products before 1.12."""
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def batched_sgd(device: torch.device, has_1x1_filters: bool = False) -> dict[str, Any]:
    """The SGD option that updates all weights at once. The fused kernel needs no wait for the loss scaler's verdict."""
    if VERSION < (2, 3):
        return {}
    # Before 2.5, that kernel refuses a gradient whose stride differs in a dimension of size 1.
    fused = device.type == "cuda" and (VERSION >= (2, 5) or not has_1x1_filters)
    return {"fused" if fused else "foreach": True}


def for_each(method: str, tensors: list[torch.Tensor], *arguments: Any, **options: Any) -> Any:
    """Call a method of each tensor, as one operator where torch has it. A list holds an argument for each tensor."""
    if VERSION >= (2, 3):
        return getattr(torch, f"_foreach_{method}")(tensors, *arguments, **options)
    columns = [each if isinstance(each, (list, tuple)) else [each] * len(tensors) for each in arguments]
    return [getattr(tensor, method)(*own, **options) for tensor, *own in zip(tensors, *columns)]


def why_not_compile(device: torch.device) -> str | None:
    if VERSION < (2, 0):
        return f"torch.compile needs torch 2.0, and this is {torch.__version__}"
    if device.type == "cuda" and _generation(device) < 7:
        return "torch.compile needs compute capability 7.0"
    return None


def _generation(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).major) if device.type == "cuda" else 0


def load_plain(data: bytes) -> Any:
    """Load what torch.save wrote, onto the CPU, refusing all but tensors and plain types."""
    if VERSION >= (2, 6):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    # Before 2.6, weights_only is absent or refuses some plain types.
    plain_pickle: Any = types.ModuleType("plain_pickle")
    plain_pickle.Unpickler = _PlainUnpickler
    options: dict[str, Any] = {"weights_only": False} if VERSION >= (1, 13) else {}
    return torch.load(io.BytesIO(data), map_location="cpu", pickle_module=plain_pickle, **options)


class _PlainUnpickler(pickle.Unpickler):
    _ALLOWED = re.compile(
        r"collections\.(OrderedDict|Counter)|torch\.[A-Za-z0-9]+Storage|torch\._utils\._rebuild_(tensor_v2|parameter)"
    )

    def find_class(self, module: str, name: str) -> Any:
        if not self._ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"{module}.{name} is neither a tensor nor a plain type")
        return super().find_class(module, name)
