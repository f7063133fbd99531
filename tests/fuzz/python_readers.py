"""Feeds changed files to a reader in Python, in the folder that seeds.py has filled.

    python python_readers.py nnp|onnx|csv SECONDS [SEED]

Each new kind of finding is printed, and kept as ``READER-finding-N``.
After a crash, ``READER-last`` is the culprit.
"""

import contextlib
import functools
import logging
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import onnx
from mutations import mutate_bytes, mutate_message

sys.path.append(str(Path(__file__).parents[1] / "support"))

import nbla as nn
import nbla.onnx
from nbla import _core
from nbla.onnx._import import tracing
from nbla.utils import nnabla_pb2
from nbla.utils.data_source_implements import CsvDataSource
from nbla.utils.load import load
from nbla.utils.nnp_graph import NnpLoader
from onnx_node_cases import _arrays, node_cases
from own_process import limit_memory

MOST_ELEMENTS, MOST_SECONDS, SPARE_MEMORY = 1 << 16, 30, 1 << 30
SLOW_REPEATS = range(1000, 10**6)  # A right network of so many layers takes long. More are refused at once.

# What the readers promise to raise.
refusals = functools.partial(contextlib.suppress, ValueError, RuntimeError, MemoryError, OSError)


class Hang(BaseException):
    pass


def run_if_small(outputs):
    sizes = [y.size for y in outputs]
    for y in outputs:
        y.visit(lambda function: sizes.extend(x.size for x in [*function.inputs, *function.outputs]))
    if max(sizes, default=0) <= MOST_ELEMENTS:
        nn.forward_all(outputs)


class ModelFiles:
    suffix = ".protobuf"

    def __init__(self):
        self.seeds = [
            nnabla_pb2.NNablaProtoBuf.FromString(p.read_bytes()) for p in sorted(Path("nnp").glob("seed-*"))
        ]
        self.words = sorted(
            {f.type for seed in self.seeds for network in seed.network for f in network.function}
        )

    def mutant(self, rng):
        message = nnabla_pb2.NNablaProtoBuf()
        message.CopyFrom(rng.choice(self.seeds))
        for _ in range(rng.choice([1, 1, 2, 4])):
            mutate_message(message, rng, self.words)
        for loop in (loop for network in message.network for loop in network.repeat_info):
            if loop.times in SLOW_REPEATS:
                loop.times = SLOW_REPEATS.start
        return message.SerializeToString()

    def read(self, path):
        with refusals():
            loader = NnpLoader(path)
            for name in loader.get_network_names():
                for batch_size in (None, 3):
                    with refusals():
                        run_if_small(list(loader.get_network(name, batch_size).outputs.values()))
        with refusals():
            load([path], prepare_data_iterator=False)


class OnnxFiles:
    suffix = ".onnx"

    def __init__(self):
        tracing.MAX_NODES = 10_000  # A loop that never ends would take minutes to reach the true limit.
        self.seeds = []
        for case in node_cases().values():
            inputs = _arrays(case.data_sets[0][0])
            if all(x.size <= 400 for x in inputs) and len(case.model.graph.node) <= 40:
                self.seeds.append((case.model, inputs))
        self.words = sorted({node.op_type for model, _ in self.seeds for node in model.graph.node})

    def mutant(self, rng):
        """The inputs become constants, so that they are changed too."""
        seed, inputs = rng.choice(self.seeds)
        model = onnx.ModelProto()
        model.CopyFrom(seed)
        for declared, values in list(zip(model.graph.input, inputs, strict=False))[rng.randrange(2) :]:
            model.graph.initializer.append(
                onnx.helper.make_tensor(
                    declared.name, declared.type.tensor_type.elem_type, values.shape, values
                )
            )
        for _ in range(rng.choice([1, 1, 2, 4])):
            mutate_message(model if rng.random() < 0.1 else model.graph, rng, self.words)
        return model.SerializeToString()

    def read(self, path):
        with refusals():
            run_if_small(list(nbla.onnx.load(path).graph().outputs.values()))


class CsvFiles:
    suffix = ".csv"

    def __init__(self):
        self.seeds = [path.read_bytes() for path in sorted(Path("csv").glob("seed-*"))]

    def mutant(self, rng):
        content = rng.choice(self.seeds)
        for _ in range(rng.choice([1, 2, 4, 8])):
            content = mutate_bytes(content, rng)
        return content

    def read(self, path):
        with refusals():
            source = CsvDataSource(str(path))
            for _ in range(source.size):
                source.next()


def raise_hang(*_):
    raise Hang


def main(name, seconds, seed="0"):
    logging.disable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, raise_hang)
    reader = {"nnp": ModelFiles, "onnx": OnnxFiles, "csv": CsvFiles}[name]()
    path, rng, end = (
        Path(f"{name}-last{reader.suffix}"),
        random.Random(seed),
        time.monotonic() + float(seconds),
    )
    runs, findings = 0, set()
    limit_memory(SPARE_MEMORY)
    while time.monotonic() < end:
        runs += 1
        path.write_bytes(reader.mutant(rng))
        nn.clear_parameters()
        nn.set_default_context(nn.Context())
        _core.set_plan_mode(rng.choice(["off", "always"]))
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            reader.read(path)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, Hang) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), frame.filename, frame.lineno)) not in findings:
                findings.add(kind)
                kept = path.rename(f"{name}-finding-{len(findings)}{reader.suffix}")
                print(kept, *traceback.format_exception(error, limit=-4, chain=False), flush=True)
    print(f"{name} in Python: {runs} files, {len(findings)} findings")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
