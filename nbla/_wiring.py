"""Hands the bindings the parts of their classes that are written in Python, in higher layers."""

import os
from contextlib import AbstractContextManager
from typing import Any

from nbla import _core, functions
from nbla.functions import bases, bool_fill, numpy_protocols, operators, subscripts
from nbla.functions._masks import is_boolean
from nbla.graph import copying, custom_ops, origins, values


def _reducing(callbacks: object) -> AbstractContextManager[Any]:
    from nbla.distributed.overlap import reducing  # Most programs never need it.

    return reducing(callbacks)


def _graph_picture(variable: _core.Variable) -> str | None:
    from nbla.monitors.viewers import notebook_picture

    return notebook_picture(variable)


def connect() -> None:
    _core.set_library_code(os.path.dirname(__file__) + os.sep, vars(bases))
    _core.provide(
        bool_fill=bool_fill,
        contents_text=values.contents_text,
        custom_function=custom_ops.function,
        fill_where=subscripts.fill_where,
        frozen_copy=operators.frozen_copy,
        functions=functions,
        get_item=subscripts.get_item,
        graph_picture=_graph_picture,
        item=values.item,
        matmul=operators.matmul,
        numpy_array=numpy_protocols.as_array,
        numpy_function=numpy_protocols.call,
        origin_note=origins.origin_note,
        reduce_array=copying.reduce_array,
        reduce_variable=copying.reduce_variable,
        reducing=_reducing,
        set_item=subscripts.set_item,
        truth=values.truth,
        is_boolean=is_boolean,
        variance=operators.variance,
    )
