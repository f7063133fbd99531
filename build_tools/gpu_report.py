"""Builds the CUDA plugin, tests it and times it, and writes one report as it goes.

It installs nothing and needs no network. A part that fails or runs out of time is noted, and the next runs.
Without a GPU, it rehearses on the emulated device.
"""

import argparse
import functools
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = [sys.executable, "-m", "pytest", "--cuda", "-q", "--tb=short", "-p", "no:cacheprovider"]
MOST_LINES = 150  # of one command's output

# The plugin's own tests come first, in case time runs out. The rest of tests/cuda is about the emulator.
TESTS = [
    *(
        f"tests/cuda/test_{name}.py"
        for name in ("training", "attention", "epilogues", "bfloat16", "arrays", "compiled", "dlpack")
    ),
    "tests/planner/test_against_interpreter.py",
    "tests/test_solvers.py",
    *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/ops/test_*.py")),
]
REHEARSED_TESTS = [
    f"tests/cuda/test_{name}.py" for name in ("attention", "epilogues", "bfloat16", "arrays", "dlpack")
]
SANITIZED = [
    "tests/cuda/test_training.py",
    "tests/cuda/test_bfloat16.py",
    "-k",
    "learns and always or draws or gradients",
]


@dataclass
class Outcome:
    command: list[str]
    verdict: str
    seconds: float
    output: str


class Report:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.path = build / "gpu-report.md"
        self.failures: list[str] = []
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(ROOT), str(ROOT / "python"), os.getenv("PYTHONPATH")])
            ),
            "PATH": os.pathsep.join(
                [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/local/cuda/bin"]
            ),
            "PYTHONUNBUFFERED": "1",
        }

    def write(self, text: str) -> None:
        print(text, end="\n\n", flush=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(text, end="\n\n", file=file)

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self.environment["PATH"]) is not None

    @functools.cached_property
    def has_gpu(self) -> bool:
        """By the driver's word, so that a plugin that cannot find the GPU fails rather than is emulated."""
        return self.execute(["nvidia-smi", "--list-gpus"], time.monotonic() + 30).verdict == "passed"

    def execute(self, command: list[str], deadline: float, **variables: str) -> Outcome:
        started = time.monotonic()
        if started >= deadline:
            return Outcome(command, "had no time left", 0, "")
        if not self.has(command[0]):
            return Outcome(command, "is not installed", 0, "")
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            environment = self.environment | variables
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            try:
                status = process.wait(deadline - started)
                verdict = f"failed with status {status}" if status else "passed"
            except subprocess.TimeoutExpired:
                verdict = "ran out of time"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            log.seek(0)
            return Outcome(command, verdict, time.monotonic() - started, log.read())

    def run(self, commands: list[list[str]], seconds: float, brief: bool = False, **variables: str) -> None:
        """Runs them side by side. With ``brief``, only the last line of one that passes is kept."""
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for outcome in pool.map(lambda command: self.execute(command, deadline, **variables), commands):
                passed = outcome.verdict == "passed"
                lines = outcome.output.strip().splitlines()[-1 if brief and passed else -MOST_LINES :]
                summary = f"`{shlex.join(outcome.command)}` {outcome.verdict} ({outcome.seconds:.0f} s)"
                self.write("\n".join([summary, "", *(f"    {line}" for line in lines)]).rstrip())
                if not passed:
                    self.failures.append(summary)


def machine(report: Report) -> None:
    packages = (
        "import importlib.metadata as m; print(*sorted(f'{d.name} {d.version}' for d in m.distributions()))"
    )
    tools = [["nvidia-smi"]] * report.has_gpu + [["nvcc", "--version"], ["c++", "--version"], ["nproc"]]
    report.run([*tools, [sys.executable, "--version"], [sys.executable, "-c", packages]], 30)


def build(report: Report) -> None:
    folder = str(report.build)
    options = ["-DNBLA_CUDA_EMULATOR=ON", f"-DNBLA_CUDA={'ON' if report.has('nvcc') else 'OFF'}"]
    if not (report.build / "CMakeCache.txt").exists():
        options += [
            "-DCMAKE_BUILD_TYPE=Release",
            "-DNBLA_PYTHON=ON",
            "-DNBLA_IN_PLACE=ON",
            "-DNBLA_UTILS=OFF",
        ]
        options += [f"-DPython_EXECUTABLE={sys.executable}", *["-GNinja"] * report.has("ninja")]
        options += ["-DCMAKE_CUDA_ARCHITECTURES=native"] * report.has_gpu
    report.run([["cmake", "-S", ".", "-B", folder, *options]], 120, brief=True)
    report.run(
        [["cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0)))]], 3600, brief=True
    )
    report.run(
        [["cmake", "--install", folder, "--component", "python", "--prefix", str(ROOT)]], 60, brief=True
    )


def doctor(report: Report) -> None:
    command = [sys.executable, "-c", "import sys, nbla.cli; sys.exit(nbla.cli.main(['doctor']))"]
    report.run([command], 90, NBLA_CUDA_CHECK_ALL="1")


def tests(report: Report) -> None:
    files = TESTS if report.has_gpu else REHEARSED_TESTS
    report.run([[*PYTEST, file] for file in files], 120, brief=True, NBLA_NUM_THREADS="2")


def sanitizer(report: Report) -> None:
    if not report.has_gpu:
        return report.write("compute-sanitizer needs a GPU.")
    # Many calls to CUDA are allowed to fail.
    options = ["--error-exitcode=1", "--report-api-errors=no", "--print-limit=10"]
    tools = ("memcheck", "racecheck", "synccheck")
    return report.run(
        [["compute-sanitizer", f"--tool={tool}", *options, *PYTEST, *SANITIZED] for tool in tools], 60
    )


def timing(report: Report) -> None:
    command = [
        sys.executable,
        "benchmarks/speed",
        "--gpu",
        "--rounds=3",
        f"--output={report.build / 'bench'}",
    ]
    if report.has_gpu:
        report.run([command], 200)
    elif importlib.util.find_spec("torch"):
        report.write("This rehearses one model, with PyTorch on the CPU. Its times mean nothing.")
        report.run([[*command, "policy"]], 200)
    else:
        report.write("There is neither a GPU nor PyTorch, so nothing is timed.")


PARTS: dict[str, Callable[[Report], None]] = {
    part.__name__: part for part in (machine, build, doctor, tests, sanitizer, timing)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", help="the folder for the build and the report"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"there is no part {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    args.build.mkdir(parents=True, exist_ok=True)
    report = Report(args.build.resolve())
    report.environment |= {"NBLA_REQUIRE_GPU": "1", "NBLA_CUDA_EMULATE": "" if report.has_gpu else "1"}
    place = "a GPU" if report.has_gpu else "the emulated device, not on a GPU"
    report.write(f"# The CUDA plugin on {place}, {time.strftime('%Y-%m-%d %H:%M')}")
    for name in args.parts or PARTS:
        report.write(f"## {name.capitalize()}")
        PARTS[name](report)
    report.write("## Summary")
    report.write("\n".join(f"- {failure}" for failure in report.failures) or "Nothing failed.")
    print(f"The report is in {report.path}.")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
