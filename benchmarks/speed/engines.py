"""One workload on one engine. This runs in a worker, whose peak memory is the engine's own."""

import functools
import itertools
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from layers import NnablaLayers, TorchLayers
from machine import resident_bytes
from workers import median_seconds
from workloads import WORKLOADS, Workload

RATE = 1e-4

Step = Callable[[np.ndarray], np.ndarray]
# An engine yields once when its imports are done, and then yields its step.
Stages = Iterator[Any]


def nnabla_engine(
    work: Workload, x: np.ndarray, labels: np.ndarray, on_gpu: bool = False, precision: str = "float32"
) -> Stages:
    """A program as nnabla's users write it; nothing in it is specific to nbla but the precision on a GPU."""
    import nnabla.solvers as S
    from nnabla.ext_utils import get_extension_context

    L = NnablaLayers(work.mode != "infer")
    if on_gpu:
        type_config = "half" if precision == "half" else "float"
        L.nn.set_default_context(get_extension_context("cudnn", type_config=type_config))
        L.nn.set_precision("bfloat16" if precision == "bfloat16" else "float32")
    yield None
    inputs = L.nn.Variable(x.shape), L.nn.Variable.from_numpy_array(labels)
    graph = work.model(L, *inputs)
    solver = S.Adam(RATE) if work.solver == "adam" else S.Momentum(RATE, 0.9)
    solver.set_parameters({str(i): w for i, w in enumerate(L.weights) if w.need_grad})

    def step(batch: np.ndarray) -> Any:
        inputs[0].d = batch
        if work.mode == "infer":
            graph.forward(clear_buffer=True)
            return graph.d
        if work.mode == "eager":
            L.restart()
            with L.nn.auto_forward():
                loss = work.model(L, *inputs)
        else:
            loss = graph
            loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.update()
        return loss.d

    yield step


def torch_module(
    work: Workload, x: np.ndarray, labels: np.ndarray, channels_last: bool, device: str = "cpu"
) -> tuple[Any, Any]:
    import torch

    L = TorchLayers(work.mode != "infer", channels_last, device)
    targets = torch.from_numpy(labels).to(device)

    class Model(torch.nn.Module):
        def forward(self, batch: Any) -> Any:
            L.restart()
            return work.model(L, batch, targets)

    model = Model()
    model(L.wrap(x, False))  # makes the weights
    return L, model


def torch_engine(
    work: Workload,
    x: np.ndarray,
    labels: np.ndarray,
    channels_last: bool = False,
    compiled: bool = False,
    device: str = "cpu",
    tf32: bool = False,
    autocast: bool = False,
) -> Stages:
    import torch
    import torch._dynamo  # the solvers import it

    yield None
    torch.backends.cudnn.allow_tf32 = tf32
    L, model = torch_module(work, x, labels, channels_last, device)
    if autocast:
        model = torch.autocast(device, torch.float16)(model)
    if compiled:
        torch._inductor.config.freezing = work.mode == "infer"
        model = torch.compile(model)
    if work.mode != "infer":
        weights = [w for w in L.weights if w.requires_grad]
        if work.solver == "adam":
            solver = torch.optim.Adam(weights, RATE, fused=True)
        else:
            solver = torch.optim.SGD(weights, RATE, 0.9, fused=True)

    def step(batch: np.ndarray) -> Any:
        if work.mode == "infer":
            with torch.no_grad():
                return model(L.wrap(batch, False)).cpu().numpy()
        loss = model(L.wrap(batch, False))
        solver.zero_grad()
        loss.backward()
        solver.step()
        return loss.detach().cpu().numpy()

    yield step


def onnxruntime_session(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def onnxruntime_engine(work: Workload, x: np.ndarray, labels: np.ndarray) -> Stages:
    import onnxruntime  # noqa: F401
    import torch

    warnings.simplefilter("ignore")  # the exporter's, about tracing
    _, model = torch_module(work, x, labels, False)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        torch.onnx.export(model, (torch.from_numpy(x),), file.name, input_names=["x"], dynamo=False)
        yield None
        session = onnxruntime_session(file.name)
    yield lambda batch: session.run(None, {"x": batch})[0]


ENGINES: dict[str, Callable[..., Stages]] = {
    "nbla": nnabla_engine,
    "nnabla 1.39": nnabla_engine,
    "PyTorch": torch_engine,
    "PyTorch NHWC": functools.partial(torch_engine, channels_last=True),
    "torch.compile": functools.partial(torch_engine, channels_last=True, compiled=True),
    "ONNX Runtime": onnxruntime_engine,
    "nbla GPU": functools.partial(nnabla_engine, on_gpu=True),
    "nbla GPU TF32": functools.partial(nnabla_engine, on_gpu=True),  # by its worker's environment
    "nbla GPU half": functools.partial(nnabla_engine, on_gpu=True, precision="half"),
    "nbla GPU bfloat16": functools.partial(nnabla_engine, on_gpu=True, precision="bfloat16"),
}
ENGINES |= {
    f"PyTorch GPU{precision}{memory_format}": functools.partial(
        torch_engine,
        channels_last=bool(memory_format),
        device="cpu" if os.environ.get("NBLA_CUDA_EMULATE") else "cuda",
        tf32=precision != " float32",
        autocast=precision == " autocast",
    )
    for precision in ("", " float32", " autocast")
    for memory_format in ("", " NHWC")
}


def resident_megabytes(field: str) -> float:
    return resident_bytes(field) / 2**20


def inputs_of(work: Workload) -> tuple[list[np.ndarray], np.ndarray]:
    rng = np.random.RandomState(0)
    if work.indices_below:
        batches = [rng.randint(0, work.indices_below, work.shape).astype(np.int32) for _ in range(3)]
    else:
        batches = [rng.randn(*work.shape).astype(np.float32) for _ in range(3)]
    return batches, rng.randint(0, 10, (work.shape[0], 1)).astype(np.int32)


class Run:
    def __init__(self, work: Workload, engine: str) -> None:
        batches, labels = inputs_of(work)
        stages = ENGINES[engine](work, batches[0], labels)
        next(stages)  # time and memory count from here
        self.baseline, started = resident_megabytes("VmRSS"), time.perf_counter()
        self._step: Step = next(stages)
        self._batches = itertools.cycle(batches)
        self.results = [self.step()]
        self.first_seconds = time.perf_counter() - started

    def step(self) -> float:
        return float(np.abs(self._step(next(self._batches))).mean(dtype=np.float32))


_run: Run


def start(name: str, engine: str, steps: int) -> dict[str, Any]:
    global _run
    _run = Run(WORKLOADS[name], engine)
    results = _run.results + [_run.step() for _ in range(steps - 1)]
    return {"results": results, "first_seconds": _run.first_seconds}


def step_seconds(seconds: float, least_steps: int) -> float:
    return median_seconds(_run.step, seconds, least_steps)


def peak_megabytes() -> float:
    return resident_megabytes("VmHWM") - _run.baseline


def least_work(name: str) -> dict[str, float]:
    """The arithmetic of a step's products, computed directly, and the bytes that it cannot avoid moving."""
    import nbla

    work = WORKLOADS[name]
    (x, *_), labels = inputs_of(work)
    L = NnablaLayers(work.mode != "infer")
    graph = work.model(L, *map(nbla.Variable.from_numpy_array, (x, labels)))
    # Training reads and writes each weight, its gradient and each of the solver's states.
    passes = 1 if work.mode == "infer" else 8 if work.solver == "adam" else 6
    return {
        "flops": sum(step.flops for step in nbla.explain(graph, timed=False).steps),
        "bytes": x.nbytes + 4 * passes * sum(w.size for w in L.weights),
    }
