"""What the workers of the serving benchmark do: prepare a job's folder, or serve its requests once."""

import importlib
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import machine
from engines import onnxruntime_session
from pretrained_models import Inputs
from serving_jobs import JOBS, PROMPT_TOKENS

Model = Callable[[Inputs], list[Any]]

COMPARED_SCORES = 2000  # of each token's


class Stream(NamedTuple):
    warm_up: Inputs
    requests: list[Inputs]
    empty_cache: Inputs  # a decoder's; otherwise it has no entry
    expected: list[np.ndarray]  # ONNX Runtime's answers


def on_nbla(path: Path) -> Model:
    import nbla.onnx

    model = nbla.onnx.load(path)
    return lambda inputs: list(model.run(inputs).values())


def on_onnxruntime(path: Path) -> Model:
    session = onnxruntime_session(str(path))
    return lambda inputs: session.run(None, inputs)


def on_openvino(path: Path) -> Model:
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": machine.cores()}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).values())


ENGINES = {
    "nbla": ("nbla.onnx", on_nbla),
    "ONNX Runtime": ("onnxruntime", on_onnxruntime),
    "OpenVINO": ("openvino", on_openvino),
}


def answer(model: Model, request: Inputs, empty_cache: Inputs) -> np.ndarray:
    """The first output. A decoder gets its prompt, and then a token at a time with its cache so far."""
    if not empty_cache:
        return np.ravel(model(request)[0])
    cache, answers, ids = empty_cache, [], request["input_ids"]
    for tokens in np.split(ids, range(PROMPT_TOKENS, ids.shape[1]), axis=1):
        scores, *grown = model({"input_ids": np.ascontiguousarray(tokens), **cache})
        cache = dict(zip(cache, grown, strict=True))
        scores = scores.ravel()[:COMPARED_SCORES]
        answers.append(scores - scores.mean())  # Softmax ignores the mean.
    return np.concatenate(answers)


def prepare(name: str, folder: str) -> None:
    """Writes the job's model and stream, unless they are there."""
    import onnx

    job, model_path, stream_path = JOBS[name], Path(folder, "model.onnx"), Path(folder, "stream.pickle")
    if stream_path.exists():
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    job.write(model_path)
    empty_cache = {
        x.name: np.zeros([size.dim_value for size in x.type.tensor_type.shape.dim], np.float32)
        for x in onnx.load(model_path).graph.input
        if x.name.startswith("past.")
    }
    warm_up, *requests = job.requests(np.random.RandomState(0), job.count + 1)
    if empty_cache:
        warm_up = {"input_ids": warm_up["input_ids"][:, : PROMPT_TOKENS + 1]}
    reference = on_onnxruntime(model_path)
    expected = [answer(reference, request, empty_cache) for request in requests]
    stream_path.write_bytes(pickle.dumps(Stream(warm_up, requests, empty_cache, expected)))


def relative_error(answers: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The root mean square distance, over the spread of the expected values."""
    pairs = zip(answers, expected, strict=True)
    squares = [np.mean((a - b) ** 2) / b.var() if a.shape == b.shape else 1 for a, b in pairs]
    return float(np.sqrt(np.mean(squares)))


def serve(engine: str, folder: str) -> dict[str, float]:
    """It needs a process of its own, so that the stream's sizes are new to it and the peak is its own."""
    stream = pickle.loads(Path(folder, "stream.pickle").read_bytes())
    package, load = ENGINES[engine]
    importlib.import_module(package)
    bytes_before, start = machine.resident_bytes("VmRSS"), time.perf_counter()
    model = load(Path(folder, "model.onnx"))
    answer(model, stream.warm_up, stream.empty_cache)
    first_seconds = time.perf_counter() - start
    answer(model, stream.warm_up, stream.empty_cache)
    start = time.perf_counter()
    answers = [answer(model, request, stream.empty_cache) for request in stream.requests]
    seconds = (time.perf_counter() - start) / len(answers)
    megabytes = (machine.resident_bytes("VmHWM") - bytes_before) / 2**20
    error = relative_error(answers, stream.expected)
    return {"seconds": seconds, "first_seconds": first_seconds, "megabytes": megabytes, "error": error}
