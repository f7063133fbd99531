"""From a CSV data set to an emulated board: recognise gestures in an accelerometer's recordings.

    python examples/microcontroller/gestures.py FOLDER

It trains on FOLDER/train.csv, writes the network as int8 C, and runs that on FOLDER/test.csv in an emulated
Cortex-M4. If the two files are not there, it makes them up. The board needs Debian's gcc-arm-none-eabi,
libnewlib-arm-none-eabi and qemu-system-arm.
"""

import argparse
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nbla import cli
from nnabla.utils.data_iterator import data_iterator_csv_dataset
from nnabla.utils.save import save

AXES, STEPS, CLASSES = 3, 64, 4
HERE = Path(__file__).resolve().parent
BOARD_COMPILER = [
    *(
        "arm-none-eabi-gcc",
        "-mcpu=cortex-m4",
        "-mthumb",
        "-mfloat-abi=hard",
        "-mfpu=fpv4-sp-d16",
        "-std=c99",
        "-O2",
    ),
    *("--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", str(HERE / "startup.c")),
]
EMULATOR = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-semihosting", "-kernel"]


def make_up_recordings(path: Path, count: int, rng: np.random.Generator) -> None:
    """Rest, shaking, a circle and a knock, at any speed and phase, in noise."""
    time, rows = np.linspace(0, 1, STEPS), []
    for label in rng.integers(CLASSES, size=count):
        angle = 2 * np.pi * (rng.uniform(2, 5) * time + rng.uniform())
        knock, still = 3 * np.exp(-(((time - rng.uniform(0.2, 0.8)) / 0.04) ** 2)), np.zeros(STEPS)
        motions = [
            (still, still, still),
            (np.sin(angle), still, still),
            (np.sin(angle), np.cos(angle), still),
        ]
        motion = np.array([*motions, (still, still, knock)][label]) * rng.uniform(0.4, 1.2)
        rows.append([*(motion + rng.normal(0, 0.4, motion.shape)).ravel(), label])
    header = ",".join([*(f"x__{i}" for i in range(AXES * STEPS)), "y"])
    np.savetxt(path, rows, "%.4g", ",", header=header, comments="")


def network(x: nn.Variable, training: bool) -> Any:
    h = x
    for number, maps in enumerate((12, 24)):
        with nn.parameter_scope(f"block{number}"):
            h = PF.convolution(h, maps, (5,), pad=(2,), stride=(2,), with_bias=False)
            h = F.relu(PF.batch_normalization(h, batch_stat=training))
    return PF.affine(F.mean(h, axis=2), CLASSES, name="scores")


def train(folder: Path, steps: int) -> None:
    x, labels = nn.Variable((64, AXES, STEPS)), nn.Variable((64, 1))
    loss = F.mean(F.softmax_cross_entropy(network(x, training=True), labels))
    solver = S.Adam(0.01)
    solver.set_parameters(nn.get_parameters())
    rng = np.random.RandomState(0)
    with data_iterator_csv_dataset(str(folder / "train.csv"), 64, shuffle=True, rng=rng) as batches:
        for _ in range(steps):
            recordings, labels.d = batches.next()
            x.d = recordings.reshape(x.shape)
            loss.forward()
            solver.zero_grad()
            loss.backward()
            solver.update()


def save_for_inference(path: Path, recordings: NDArray[Any]) -> NDArray[Any]:
    """Also gives the classes that float32 finds."""
    x = nn.Variable.from_numpy_array(recordings)
    scores = network(x, training=False)
    scores.forward()
    net = {"name": "net", "batch_size": len(recordings), "outputs": {"scores": scores}, "names": {"x": x}}
    executor = {"name": "runtime", "network": "net", "data": ["x"], "output": ["scores"]}
    save(str(path), {"networks": [net], "executors": [executor]})
    return np.asarray(scores.d.argmax(axis=1))


def classify_on_board(folder: Path, recordings: NDArray[Any]) -> NDArray[Any]:
    recordings.tofile(folder / "recordings.bin")
    sources = [str(HERE / "main.c"), "gestures.c"]
    subprocess.run([*BOARD_COMPILER, "-I.", *sources, "-lm", "-o", "gestures.elf"], cwd=folder, check=True)
    printed = subprocess.check_output([*EMULATOR, "gestures.elf"], cwd=folder, timeout=300)
    return np.array(printed.split(), int)


def run(folder: Path, steps: int) -> tuple[float, float]:
    """The accuracy in float32 here, and in int8 on the board."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in (("train.csv", 2000), ("test.csv", 1000)):
        if not (folder / name).exists():
            make_up_recordings(folder / name, count, np.random.default_rng(count))
    table = np.loadtxt(folder / "test.csv", np.float32, delimiter=",", skiprows=1)
    recordings, labels = table[:, :-1].reshape(-1, AXES, STEPS), table[:, -1]

    train(folder, steps)
    in_float32 = save_for_inference(folder / "gestures.nnp", recordings)
    files = [str(folder / name) for name in ("gestures.nnp", "gestures.c", "train.csv")]
    if cli.main(["compile", files[0], "-o", files[1], "--precision", "int8", "--samples", files[2]]):
        raise SystemExit(1)
    return float(np.mean(in_float32 == labels)), float(
        np.mean(classify_on_board(folder, recordings) == labels)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    print("Accuracy: {:.1%} in float32, {:.1%} in int8 on the board".format(*run(args.folder, args.steps)))
