"""Seeded shapes of matrix products and convolutions, of the kinds that nobody tunes for."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

LEAST_FLOPS, MOST_FLOPS, MOST_FLOATS = 2e6, 3e9, 1 << 23
ROUND = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
ODD = (5, 7, 10, 12, 17, 20, 24, 27, 35, 40, 50, 72, 75, 100, 130, 150, 200, 300)


@dataclass(frozen=True)
class Product:
    """``batch`` products of (m, k) by (k, n)."""

    m: int
    k: int
    n: int
    batch: int = 1

    @property
    def operands(self) -> tuple[tuple[int, ...], ...]:
        """The shapes of x, w and y."""
        lead = (self.batch,) * (self.batch > 1)
        return (*lead, self.m, self.k), (*lead, self.k, self.n), (*lead, self.m, self.n)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.k * self.n

    def __str__(self) -> str:
        return f"{f'{self.batch} of ' * (self.batch > 1)}{self.m}x{self.k} @ {self.k}x{self.n}"


@dataclass(frozen=True)
class Convolution:
    batch: int
    inputs: int
    outputs: int
    size: tuple[int, ...]
    taps: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False

    @property
    def pad(self) -> int:
        return self.dilation * (self.taps - 1) // 2

    @property
    def operands(self) -> tuple[tuple[int, ...], ...]:
        span = self.dilation * (self.taps - 1) + 1 - 2 * self.pad
        if self.transposed:
            weights, size = (
                (self.inputs, self.outputs // self.groups),
                [(n - 1) * self.stride + span for n in self.size],
            )
        else:
            weights, size = (
                (self.outputs, self.inputs // self.groups),
                [(n - span) // self.stride + 1 for n in self.size],
            )
        window = (self.taps,) * len(self.size)
        return (self.batch, self.inputs, *self.size), (*weights, *window), (self.batch, self.outputs, *size)

    @property
    def flops(self) -> int:
        x, w, y = self.operands
        return 2 * self.batch * math.prod(w) * math.prod((x if self.transposed else y)[2:])

    def __str__(self) -> str:
        options = {"s": self.stride, "d": self.dilation, "g": self.groups}
        return " ".join(
            [
                f"{self.batch}x{self.inputs}>{self.outputs}",
                "x".join(map(str, self.size)),
                f"k{self.taps}",
                *(f"{letter}{value}" for letter, value in options.items() if value > 1),
                *["transposed"] * self.transposed,
            ]
        )


Case = Product | Convolution


class Draw(random.Random):
    def between(self, low: int, high: int) -> int:
        return round(math.exp(self.uniform(math.log(low), math.log(high))))

    def of(self, *choices: int) -> int:
        return self.choice(choices)

    def channels(self) -> int:
        return self.choice(ROUND + ODD)

    def image(self, low: int = 5, high: int = 130) -> tuple[int, int]:
        height = self.between(low, high)
        return height, self.of(height, self.between(low, high))

    def convolution(self, **fixed: Any) -> Convolution:
        drawn: dict[str, Any] = {
            "batch": self.between(2, 64),
            "inputs": self.channels(),
            "outputs": self.channels(),
            "size": self.image(),
            "taps": self.of(1, 3, 3, 3, 5),
        }
        return Convolution(**drawn | fixed)

    def grouped(self, groups: int, inputs: int, outputs: int) -> Convolution:
        window = {"taps": self.of(3, 3, 5, 7 if inputs == 1 else 1), "stride": self.of(1, 1, 2)}
        return self.convolution(inputs=groups * inputs, outputs=groups * outputs, groups=groups, **window)


FAMILIES: dict[str, Callable[[Draw], Case]] = {
    "products": lambda d: Product(*(d.between(30, 2000) for _ in range(3))),
    "few-rows": lambda d: Product(d.between(1, 24), d.between(200, 4096), d.between(200, 4096)),
    "thin": lambda d: Product(d.between(500, 100_000), *d.sample([d.between(1, 20), d.between(8, 512)], 2)),
    "deep": lambda d: Product(d.between(2, 200), d.between(3000, 100_000), d.between(2, 200)),
    "batched": lambda d: Product(d.between(3, 200), d.between(3, 200), d.between(3, 200), d.between(4, 512)),
    "round-channels": lambda d: d.convolution(inputs=d.of(*ROUND), outputs=d.of(*ROUND)),
    "odd-channels": lambda d: d.convolution(inputs=d.of(*ODD), outputs=d.of(*ODD)),
    "few-inputs": lambda d: d.convolution(inputs=d.of(1, 3), taps=d.of(3, 4, 5, 7), stride=d.of(1, 2)),
    "few-outputs": lambda d: d.convolution(outputs=d.of(1, 2, 3), taps=d.of(1, 3, 3, 7)),
    "batch-1": lambda d: d.convolution(batch=1),
    "strided": lambda d: d.convolution(stride=d.of(2, 2, 3), taps=d.of(1, 3, 4, 5)),
    "dilated": lambda d: d.convolution(dilation=d.of(2, 3, 4, 6), taps=3),
    "grouped": lambda d: d.grouped(d.of(2, 3, 4, 8, 32), *[d.of(2, 4, 8, 12, 16, 40)] * 2),
    "depthwise": lambda d: d.grouped(d.of(3, 8, *ROUND, *ODD), 1, d.of(1, 1, 1, 2)),
    "1-D": lambda d: d.convolution(
        size=(d.between(50, 16000),),
        taps=d.of(2, 3, 3, 5, 9),
        dilation=d.of(1, 1, 2, 16),
        stride=d.of(1, 1, 2),
    ),
    "3-D": lambda d: d.convolution(
        batch=d.between(1, 8), size=(d.between(3, 20), *d.image(5, 48)), taps=3, stride=d.of(1, 1, 2)
    ),
    "transposed": lambda d: d.convolution(
        transposed=True, outputs=d.of(3, d.channels(), d.channels()), taps=d.of(2, 3, 4, 4), stride=2
    ),
}


def cases(family: str, count: int, seed: int) -> list[Case]:
    draw = Draw(f"{family} {seed}")
    found: list[Case] = []
    while len(found) < count:
        case = FAMILIES[family](draw)
        if LEAST_FLOPS <= case.flops <= MOST_FLOPS and max(map(math.prod, case.operands)) <= MOST_FLOATS:
            found.append(case)
    return found
