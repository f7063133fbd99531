"""Times a training step on two ranks of one core each, beside PyTorch's DistributedDataParallel on gloo.

Each rank has the workload's whole batch. Efficiency is the time of one such rank alone over that of the two.
The exit status is 1 if the losses differ or a target is missed.
"""

import argparse
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import machine
from engines import RATE, inputs_of
from layers import NnablaLayers, TorchLayers
from report import milliseconds, print_header, print_row
from workers import in_turns, median_seconds
from workloads import WORKLOADS, Workload

RANKS = 2
STEPS_PER_TURN = 3
PACK_SIZE = 1 << 21  # what nnabla's programs usually pass
ALONE, APART, TOGETHER = "One rank", "Two, no exchange", "Two ranks"


class Rank(NamedTuple):
    make_step: Callable[[bool], Callable[[], float]]  # with or without the exchange; a step gives its loss
    barrier: Callable[[], object]


def nbla_rank(work: Workload, x: np.ndarray, labels: np.ndarray) -> Rank:
    import nnabla as nn
    import nnabla.communicators as C
    import nnabla.solvers as S

    comm = C.MultiProcessCommunicator(nn.get_current_context())
    comm.init()

    def make_step(exchanges: bool) -> Callable[[], float]:
        L, images = NnablaLayers(True), nn.Variable(x.shape)
        loss = work.model(L, images, nn.Variable.from_numpy_array(labels))
        weights = [w for w in L.weights if w.need_grad]
        solver = S.Momentum(RATE, 0.9)
        solver.set_parameters({str(i): w for i, w in enumerate(weights)})
        averaging = comm.all_reduce_callback([w.grad for w in weights], PACK_SIZE, division=True)

        def step() -> float:
            images.d = x
            loss.forward(clear_no_need_grad=True)
            solver.zero_grad()
            loss.backward(clear_buffer=True, communicator_callbacks=averaging if exchanges else None)
            solver.update()
            return float(loss.d)

        return step

    return Rank(make_step, comm.barrier)


def torch_rank(work: Workload, x: np.ndarray, labels: np.ndarray, channels_last: bool = False) -> Rank:
    import torch

    class Layers(TorchLayers):
        def wrap(self, value: np.ndarray, trainable: bool) -> Any:
            tensor = super().wrap(value, False)
            return torch.nn.Parameter(tensor) if trainable else tensor

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.L = Layers(True, channels_last)
            self(x)  # makes the weights
            self.weights = torch.nn.ParameterList(w for w in self.L.weights if w.requires_grad)

        def forward(self, batch: np.ndarray) -> Any:
            self.L.restart()
            return work.model(self.L, self.L.wrap(batch, False), torch.from_numpy(labels))

    def make_step(exchanges: bool) -> Callable[[], float]:
        model: Any = Model()
        if exchanges:
            model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        solver = torch.optim.SGD(model.parameters(), RATE, 0.9, fused=True)

        def step() -> float:
            loss = model(x)
            solver.zero_grad()
            loss.backward()
            solver.step()
            return float(loss.detach())

        return step

    warnings.filterwarnings("ignore", "Grad strides")  # They differ only along axes of size 1.
    store = Path(os.environ["FOLDER"], "store").as_uri()
    torch.distributed.init_process_group("gloo", store, world_size=RANKS, rank=int(os.environ["RANK"]))
    return Rank(make_step, torch.distributed.barrier)


ENGINES: dict[str, Callable[..., Rank]] = {
    "nbla": nbla_rank,
    "PyTorch": torch_rank,
    "PyTorch NHWC": functools.partial(torch_rank, channels_last=True),
}


def be_a_rank(engine: str, work: Workload, rounds: int) -> None:
    number = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or os.environ["RANK"])
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[number]})
    batches, labels = inputs_of(work)
    rank = ENGINES[engine](work, batches[number], labels)
    by_itself, together = rank.make_step(False), rank.make_step(True)
    losses = [together() for _ in range(3)]
    by_itself(), by_itself()

    def turn(step: Callable[[], float], takes_part: bool = True) -> float:
        rank.barrier()
        return median_seconds(step, 0, STEPS_PER_TURN) if takes_part else 0

    turns = {
        ALONE: lambda: turn(by_itself, number == 0),
        APART: lambda: turn(by_itself),
        TOGETHER: lambda: turn(together),
    }
    result = {"losses": losses, **in_turns(turns, rounds)}
    if number == 0:
        Path(os.environ["FOLDER"], "result").write_text(json.dumps(result))


def run_job(engine: str, peer_python: str) -> dict[str, Any]:
    script = [__file__, *sys.argv[1:], "--as-rank-of", engine]
    if engine == "nbla":
        mpirun = shutil.which("mpirun", path=os.path.dirname(sys.executable)) or "mpirun"
        commands = [[mpirun, "-n", str(RANKS), "--bind-to", "none", sys.executable, *script]]
    else:
        commands = [[peer_python, *script]] * RANKS
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"FOLDER": folder, "GLOO_SOCKET_IFNAME": "lo"}
        settings |= dict.fromkeys(("NBLA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        settings |= dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
        settings["OMPI_MCA_rmaps_base_oversubscribe"] = "1"  # It counts two hardware threads as one core.
        processes = [subprocess.Popen(c, env=settings | {"RANK": str(i)}) for i, c in enumerate(commands)]
        try:
            if any(process.wait() for process in processes):
                sys.exit(f"the job of {engine} failed")
        finally:
            for process in processes:
                process.terminate()
        result: dict[str, Any] = json.loads(Path(folder, "result").read_text())
    return result


def main() -> int:
    trained = [name for name, work in WORKLOADS.items() if (work.mode, work.solver) == ("train", "momentum")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="resnet23", choices=trained)
    parser.add_argument("--peer-python", default=sys.executable, help="has torch")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--as-rank-of", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank_of:
        be_a_rank(args.as_rank_of, WORKLOADS[args.name], args.rounds)
        return 0
    if machine.cores() < RANKS:
        parser.error(f"it needs {RANKS} cores")

    print(f"{args.name}, {machine.processor()}; times in ms")
    print_header("", ALONE, APART, TOGETHER, "Efficiency")
    results = {}
    for engine in ENGINES:
        result = results[engine] = run_job(engine, args.peer_python)
        times = [milliseconds(result[turn]) for turn in (ALONE, APART, TOGETHER)]
        print_row([engine, *times, f"{result[ALONE] / result[TOGETHER]:.0%}"])
    ours = results.pop("nbla")
    speed_up = min(result[TOGETHER] for result in results.values()) / ours[TOGETHER]
    efficiency = ours[ALONE] / ours[TOGETHER]
    agree = all(np.allclose(result["losses"], ours["losses"], rtol=1e-4) for result in results.values())
    verdicts = {
        f"Speed-up: {speed_up:.2f} (target: above 1)": speed_up > 1,
        f"Efficiency: {efficiency:.2f} (target: at least 0.9)": efficiency >= 0.9,
        "The first three losses must agree with PyTorch's": agree,
    }
    print()
    for line, is_met in verdicts.items():
        print(f"{line}  {'met' if is_met else 'MISSED'}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
