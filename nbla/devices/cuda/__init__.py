"""What programs written for a CUDA device import. Without a GPU, they run on the CPU. See docs/gpu.md."""

from typing import Any

from nbla import _core
from nbla._core import Context
from nbla.devices import cpu
from nbla.devices.cpu import __version__
from nbla.devices.cuda import nvtx

__all__ = [
    "StreamEventHandler",
    "__version__",
    "array_classes",
    "clear_memory_cache",
    "context",
    "device_synchronize",
    "get_device_count",
    "get_devices",
    "is_available",
    "nvtx",
    "synchronize",
]


def get_device_count() -> int:
    """The number of GPUs, which is 0 without the CUDA plugin."""
    return _core.gpu_count()


def get_devices() -> list[str]:
    """The ids of the GPUs."""
    return [str(number) for number in range(get_device_count())]


def is_available() -> bool:
    return get_device_count() > 0


def array_classes() -> list[str]:
    """The names that a context may carry. They all mean the same."""
    return ["CudaCachedArray", "CudaArray"] if is_available() else cpu.array_classes()


def _context(names: list[str], device_id: int | str, type_config: str) -> Context:
    on_cpu = cpu.context(type_config)
    precisions = [backend.partition(":")[2] for backend in on_cpu.backend]
    backends = [f"{name}:{precision}" for precision in precisions for name in names]
    on_gpu = Context([*backends, "cpu:float"], "CudaCachedArray", str(device_id))
    on_cpu.device_id = on_gpu.device_id
    return on_gpu if _core.uses_gpu(on_gpu) else on_cpu


def context(device_id: int | str = 0, type_config: str = "float", **kw: Any) -> Context:
    """A context on that GPU, which stores results as ``"float"`` or ``"half"``.

    Where there is no GPU, it is a CPU context that keeps ``device_id``, and the log says why once.
    ``NBLA_REQUIRE_GPU=1`` makes that a RuntimeError.
    """
    return _context(["cuda"], device_id, type_config)


def synchronize(device_id: int | str | None = None, **kw: Any) -> None:
    """Wait for the work queued on a GPU, or on all of them, and raise any fault in it."""
    if device_id is None:
        _core.synchronize_gpu(None)
    elif is_available():
        _core.synchronize_gpu(context(device_id))


def device_synchronize(device: str) -> None:
    """As `synchronize`, for one GPU."""
    synchronize(device)


def clear_memory_cache() -> None:
    """Give back the memory that is held for reuse, on the GPUs and on the host."""
    _core.clear_gpu_caches()
    cpu.clear_memory_cache()


class StreamEventHandler:
    """Keeps the host from running ahead of a GPU's queue. Every wait is for all the work queued so far."""

    def __init__(self, device_id: int | str = -1) -> None:
        self.device_id = device_id

    def add_default_stream_event(self) -> None:
        """Mark the end of the work queued so far."""

    def default_stream_synchronize(self) -> None:
        """Wait for all queued work."""
        synchronize(None if int(self.device_id) < 0 else self.device_id)

    def event_synchronize(self) -> None:
        """Wait for the work before the last mark."""
        self.default_stream_synchronize()

    def stream_synchronize(self) -> None:
        """Wait for the work on this handler's own stream, which has none."""
