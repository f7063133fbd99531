"""Hands the bindings the parts of their classes that are written in Python, in higher layers."""

from contextlib import AbstractContextManager
from typing import Any

from nbla import _core
from nbla.functions import bool_fill, numpy_protocols, operators, subscripts
from nbla.graph import custom_ops


def _reducing(callbacks: object) -> AbstractContextManager[Any]:
    from nbla.distributed.overlap import reducing  # Most programs never need it.

    return reducing(callbacks)


def connect() -> None:
    _core.provide(
        bool_fill=bool_fill,
        custom_function=custom_ops.function,
        fill_where=subscripts.fill_where,
        frozen_copy=operators.frozen_copy,
        get_item=subscripts.get_item,
        matmul=operators.matmul,
        numpy_array=numpy_protocols.as_array,
        numpy_function=numpy_protocols.call,
        reducing=_reducing,
        set_item=subscripts.set_item,
    )
