"""Names for the types that signatures share."""

from collections.abc import Sequence

from nbla._core import NdArray, Variable

Tensor = Variable | NdArray
"""What functions take. One NdArray among the inputs makes a call run at once and return NdArrays."""

Outputs = Sequence[NdArray | None] | None
"""Arrays that a function's results are to be written into."""

Axes = int | Sequence[int]


def data_of(x: Tensor) -> NdArray:
    """A Variable's data, or the NdArray itself."""
    return x.data if isinstance(x, Variable) else x
