"""What the parts of the benchmark share: their settings, tables and targets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workers import Worker

HELD_TO_AVX2 = {
    "NBLA_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass
class Bench:
    pythons: dict[str, str]  # by engine; the peers' interpreter is under "peers"
    isa: str
    environment: dict[str, str]
    names: list[str]  # of the cases to run
    with_compile: bool
    rounds: int
    seed: int
    output: Path
    missed: list[str] = field(default_factory=list)

    def worker(self, engine: str, module: str, **environment: str) -> Worker:
        if "torch" in engine.lower():
            # Left to Linux, its threads often share one core after a pause, and then run many times slower.
            environment.setdefault("OMP_PROC_BIND", "true")
        return Worker(self.pythons.get(engine, self.pythons["peers"]), module, self.environment | environment)

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.names]

    def target(self, what: str, value: float, least: float = 0, most: float = float("inf")) -> None:
        met = least <= value <= most
        bound = f"at least {least:.3g}" if least else f"at most {most:.3g}"
        print(f"{what}: {value:.2f} (target: {bound}){'' if met else '  MISSED'}", flush=True)
        if not met:
            self.missed.append(what)

    def fail(self, what: str, reason: object) -> None:
        print(f"{what}: FAILED: {reason}", flush=True)
        self.missed.append(what)


def print_header(*cells: str) -> None:
    print()
    print_row(cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1e3 * seconds:.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"
