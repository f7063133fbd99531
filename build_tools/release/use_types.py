"""For mypy --strict, which fails if an installed nbla has no types, or if these mistakes go unnoticed."""

import nbla
import nnabla as nn
import nnabla.functions as F
import nnabla.solvers as S
from nnabla_ext.cpu import context


def shape_of(x: nn.Variable) -> tuple[int, ...]:
    return x.shape


def make_mistakes(x: nbla.Variable) -> None:
    F.softmax(x, axes=1)  # type: ignore[call-arg]
    S.Adam(alpha="fast")  # type: ignore[arg-type]
    context().frontend  # type: ignore[attr-defined]  # noqa: B018
