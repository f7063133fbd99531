"""Times nbla beside its peers. The exit status is 1 if a result is wrong or a target is missed."""

import argparse
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import conditions
import gpu
import machine
import models
import pretrained
import scaling
import serving
import sweep
from nbla import _core
from pretrained_models import PRETRAINED
from report import HELD_TO_AVX2, Bench
from serving_jobs import JOBS
from shapes import FAMILIES
from workloads import WORKLOADS

PARTS: dict[str, tuple[Callable[[Bench], None], Collection[str]]] = {
    "models": (models.run, WORKLOADS),
    "sweep": (sweep.run, FAMILIES),
    "conditions": (conditions.run, conditions.CONDITIONS),
    "scaling": (scaling.run, scaling.CASES),
    "pretrained": (pretrained.run, PRETRAINED),
    "serving": (serving.run, JOBS),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"parts ({', '.join(PARTS)}) or their cases; by default all")
    parser.add_argument(
        "--peer-python", default=sys.executable, help="has the `peers` group of pyproject.toml"
    )
    parser.add_argument("--nnabla-python", help="has nnabla 1.39, which is left out otherwise")
    parser.add_argument("--compile", action="store_true", help="add torch.compile, which is slow to start")
    parser.add_argument("--avx2", action="store_true", help="hold nbla and PyTorch to AVX2")
    parser.add_argument("--gpu", action="store_true", help="time the models on a GPU, and nothing else")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's shapes")
    parser.add_argument(
        "--output", type=Path, default=Path("build/bench"), help="for the chart and the sweep's rows"
    )
    args = parser.parse_args()
    known = [name for part, (_, cases) in PARTS.items() for name in (part, *cases)]
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"there is no {', '.join(unknown)}. Choose from {', '.join(known)}.")

    pythons = {
        "nbla": sys.executable,
        **dict.fromkeys(gpu.OURS, sys.executable),
        "peers": args.peer_python,
        "nnabla 1.39": args.nnabla_python,
    }
    bench = Bench(
        pythons={engine: python for engine, python in pythons.items() if python},
        isa="avx2" if args.avx2 else _core.active_isa(),
        environment=HELD_TO_AVX2 if args.avx2 else {},
        names=[],
        with_compile=args.compile,
        rounds=args.rounds,
        seed=args.seed,
        output=args.output,
    )
    args.output.mkdir(parents=True, exist_ok=True)
    print(f"{machine.processor()}, {machine.cores()} cores, {bench.isa}")
    for part, (run, cases) in ({"models": (gpu.run, WORKLOADS)} if args.gpu else PARTS).items():
        bench.names = [name for name in cases if not args.names or part in args.names or name in args.names]
        if bench.names:
            print(f"\n## {part.capitalize()}\n")
            run(bench)
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
