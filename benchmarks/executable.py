"""The size, start-up time and peak memory of compiled executables. Exits with 1 if one misses its target.

Needs the packages onnx and onnxruntime. Weights are random, and each answer is checked: LeNet's against
ONNX Runtime's, and ResNet-50's against that of the graph that was compiled.

With --onnx, it compiles those files instead, with all their sizes free. It compares each executable's peak
with its weights and arena, and its speed with that of nbla.onnx. The inputs are zeros.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nbla as nn
import nbla.onnx
from nbla import cli, deploy

sys.path.insert(0, str(Path(__file__).parent / "speed"))
from layers import NnablaLayers
from workers import in_turns
from workloads import resnet50

MEGABYTE = 1e6
MOST_OVERHEAD, MOST_START_SHARE, MOST_PEAK_RATIO = 8 * MEGABYTE, 0.1, 1.5
MOST_PEAK_OVER_WEIGHTS_AND_ARENA, MOST_TIME_OVER_PYTHON = 1.2, 1.1

PEER_SCRIPT = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
numpy.save(sys.argv[3], session.run(None, {"x": numpy.load(sys.argv[2])})[0])
"""

# A child's peak starts from that of its parent, so the parent is a Python that has imported nothing.
PEAK_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(1024 * usage.ru_maxrss)
sys.exit(status != 0)
"""


def lenet() -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    layers = [("Conv", (20, 1, 5, 5)), ("Conv", (50, 20, 5, 5)), ("Gemm", (500, 800)), ("Gemm", (10, 500))]
    weights: list[onnx.TensorProto] = []
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *operands: str, **attributes: Any) -> None:
        source = nodes[-1].output[0] if nodes else "x"
        nodes.append(helper.make_node(kind, [source, *operands], [f"h{len(nodes)}"], **attributes))

    for index, (kind, shape) in enumerate(layers):
        for name, sizes in ((f"w{index}", shape), (f"b{index}", shape[:1])):
            weights.append(numpy_helper.from_array(rng.standard_normal(sizes, np.float32) / 16, name))
        if kind == "Conv":
            add(kind, f"w{index}", f"b{index}")
            add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
        else:
            add("Flatten")
            add(kind, f"w{index}", f"b{index}", transB=1)
        if index < len(layers) - 1:
            add("Relu")
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 1, 28, 28])
    y = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "lenet", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def seconds_of(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def info_of(program: Path, *flags: str) -> str:
    return subprocess.check_output([program, "--info", *flags], text=True)


def peak_of(*command: str | Path) -> tuple[int, str]:
    """In bytes, and what the command printed."""
    *printed, peak = subprocess.check_output(
        [sys.executable, "-S", "-c", PEAK_SCRIPT, *command], text=True
    ).splitlines()
    return int(peak), "\n".join(printed)


def check_size(name: str, program: Path, weight_bytes: int) -> bool:
    overhead = program.stat().st_size - weight_bytes
    print(
        f"{name:10} executable: {weight_bytes / MEGABYTE:.2f} MB of weights "
        f"and {overhead / MEGABYTE:.2f} MB more (target {MOST_OVERHEAD / MEGABYTE:.0f})"
    )
    return overhead <= MOST_OVERHEAD


def check_start(folder: Path, rounds: int) -> bool:
    model, source, program, x = lenet(), folder / "lenet.onnx", folder / "lenet", folder / "digit.npy"
    onnx.save(model, source)
    if cli.main(["compile", str(source), "-o", str(program)]) != 0:
        return False
    np.save(x, np.random.default_rng(1).random((1, 1, 28, 28), np.float32))
    ours, theirs = folder / "ours.npy", folder / "theirs.npy"
    timers = {
        "ours": lambda: seconds_of(program, x, "-o", ours),
        "theirs": lambda: seconds_of(sys.executable, "-c", PEER_SCRIPT, source, x, theirs),
    }
    in_turns(timers, 1)  # brings the files into the page cache
    seconds = in_turns(timers, rounds)
    np.testing.assert_allclose(np.load(ours), np.load(theirs), rtol=1e-4, atol=1e-5)
    share = seconds["ours"] / seconds["theirs"]
    small = check_size("LeNet", program, sum(len(weight.raw_data) for weight in model.graph.initializer))
    print(
        f"LeNet      start to answer: {1e3 * seconds['ours']:.1f} ms, "
        f"against {1e3 * seconds['theirs']:.0f} ms for Python with ONNX Runtime: "
        f"{share:.3f} of it (target {MOST_START_SHARE})"
    )
    return small and share <= MOST_START_SHARE


def check_peak(folder: Path) -> bool:
    layers = NnablaLayers(training=False)

    def build(batch_size: int) -> tuple[dict[str, nn.Variable], dict[str, nn.Variable]]:
        layers.restart()
        image = nn.Variable((batch_size, 3, 224, 224))
        return {"x": image}, {"y": resnet50(layers, image, None)}

    inputs, outputs = build(1)
    rng = np.random.default_rng(2)
    # Equal statistics would be stored once, which no trained model gains from.
    for weight in layers.weights:
        weight.d = weight.d + 1e-4 * rng.random(weight.shape, np.float32)
    program, x, y = folder / "resnet50", folder / "image.npy", folder / "scores.npy"
    deploy.save(program, build)
    inputs["x"].d = rng.standard_normal(inputs["x"].shape, np.float32)
    np.save(x, inputs["x"].d)
    peak = peak_of(program, x, "-o", y)[0]
    outputs["y"].forward(clear_buffer=True)
    np.testing.assert_allclose(
        np.load(y), outputs["y"].d, atol=1e-4 * np.abs(outputs["y"].d).max(), equal_nan=False
    )
    weight_bytes = sum(4 * weight.size for weight in layers.weights)
    small = check_size("ResNet-50", program, weight_bytes)
    print(
        f"ResNet-50  peak at batch 1: {peak / MEGABYTE:.0f} MB, {peak / weight_bytes:.2f} times the weights "
        f"(target {MOST_PEAK_RATIO})"
    )
    return small and peak <= MOST_PEAK_RATIO * weight_bytes


def number_before(unit: str, text: str) -> float:
    return float(re.findall(rf"([0-9.]+) {unit}", text)[0])


def stored_weight_bytes(source: Path) -> int:
    """Each distinct weight counts once, in float32."""
    parameters = nbla.onnx.load(source).get_parameters(grad_only=False).values()
    return sum({hash(p.data.get_data("r").tobytes()): 4 * p.size for p in parameters}.values())


def python_milliseconds(source: Path, shapes: dict[str, list[int]], runs: int) -> float:
    model = nbla.onnx.load(source)
    inputs = {name: np.zeros(shape, model.inputs[name].dtype) for name, shape in shapes.items()}
    seconds = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        model.run(inputs)
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[1:])


def check_onnx(source: Path, folder: Path, sizes: dict[str, int], default_size: int, runs: int) -> bool:
    program = folder / "model"
    if cli.main(["compile", str(source), "-o", str(program)]) != 0:
        return False
    ports = deploy.load(program).inputs
    free = {n: sizes.get(n, default_size) for port in ports for n in port.shape if isinstance(n, str)}
    declared = {
        n for x in nbla.onnx.load(source).inputs.values() for n in x.shape or () if isinstance(n, str)
    }
    flags = [f"--size={name}={size}" for name, size in free.items()]
    info = info_of(program, *flags)
    shown = re.findall(r"^sizes +(.*)", info, re.MULTILINE)[0]
    all_free = all(name in shown for name in declared)

    peak, timing = peak_of(program, "--bench", f"--runs={runs}", *flags)
    weights, arena = stored_weight_bytes(source), MEGABYTE * number_before("MB to work in", info)
    shapes = {x.name: [free[n] if isinstance(n, str) else n or 0 for n in x.shape] for x in ports}
    ours, in_python = number_before("ms of", timing), python_milliseconds(source, shapes, runs)
    print(
        f"{source}\n  free sizes: {shown}{'' if all_free else f', but the model has {sorted(declared)}'}\n"
        f"  peak at {free or 'its sizes'}: {peak / MEGABYTE:.0f} MB, {peak / (weights + arena):.2f} times "
        f"{weights / MEGABYTE:.0f} MB of weights and {arena / MEGABYTE:.1f} MB of arena "
        f"(target {MOST_PEAK_OVER_WEIGHTS_AND_ARENA})\n"
        f"  first answer after {number_before('ms, with', timing):.0f} ms; then {ours:.2f} ms, "
        f"against {in_python:.2f} ms from Python (target {MOST_TIME_OVER_PYTHON} times)"
    )
    is_lean = peak <= MOST_PEAK_OVER_WEIGHTS_AND_ARENA * (weights + arena)
    return all_free and is_lean and ours <= MOST_TIME_OVER_PYTHON * in_python


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=15, help="starts of each program, in turns; with --onnx, runs"
    )
    parser.add_argument("--onnx", type=Path, nargs="+", metavar="FILE", help="the models to measure")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="a free size of theirs")
    parser.add_argument("--default-size", type=int, default=8, metavar="N", help="every other free size")
    args = parser.parse_args()
    sizes = {name: int(size) for name, size in (text.rsplit("=", 1) for text in args.size)}
    with tempfile.TemporaryDirectory() as folder:
        if args.onnx:
            met = [
                check_onnx(file, Path(folder), sizes, args.default_size, args.rounds) for file in args.onnx
            ]
        else:
            met = [check_start(Path(folder), args.rounds), check_peak(Path(folder))]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
