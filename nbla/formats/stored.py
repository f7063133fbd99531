"""A parameter as files hold it."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class StoredParameter(NamedTuple):
    name: str
    values: NDArray[Any]
    need_grad: bool
