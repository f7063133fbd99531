"""Gathers and scatters, as the Take and Put of tables with three axes."""

from __future__ import annotations

import math

import numpy as np

from nbla.onnx._export.converters import indexing, random
from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, expands


@expands("Gather")
def gather(g: Translator, x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor:
    axis %= x.ndim
    outer, inner, picks = x.shape[:axis], x.shape[axis + 1 :], indices.shape[batch_dims:]
    table = g.reshape(x, (math.prod(outer), x.shape[axis], math.prod(inner)))
    index = g.reshape(indices, (math.prod(indices.shape[:batch_dims]), math.prod(picks), 1))
    return g.reshape(indexing.take(g, table, index, strict=True), outer + picks + inner)


def _put_rows(
    g: Translator, x: Tensor, positions: Tensor, base: Tensor | None, shape: Ints, axes: int, add: bool
) -> Tensor:
    """The first ``axes`` of the result count as one, along which ``positions`` lie."""
    rows, count, inner = math.prod(shape[:axes]), math.prod(positions.shape), math.prod(shape[axes:])
    x, index = g.reshape(x, (1, count, inner)), g.reshape(positions, (1, count, 1))
    return g.reshape(
        indexing.put(g, x, index, base and g.reshape(base, (1, rows, inner)), rows, add, False), shape
    )


@expands("ScatterNd")
def scatter_nd(
    g: Translator, data: Tensor, indices: Tensor, out: Tensor | None, shape: Ints, add: bool
) -> Tensor:
    shape, axes = out.shape if out else shape, int(indices.shape[0])
    positions = indexing.locate(g, g.cast(indices, np.int64), shape[:axes], strict=True)
    positions = positions if add else indexing.keep_last(g, positions, math.prod(shape[:axes]))
    data, out = g.cast(data, g.result_dtype), out and g.cast(out, g.result_dtype)
    return _put_rows(g, data, positions, out, shape, axes, add)


@expands("BoolScatter")
def bool_scatter(g: Translator, rows: Tensor, mask: Tensor, output: Tensor | None) -> Tensor:
    positions = indexing.true_positions(g, mask, rows.shape[0])
    return _put_rows(g, rows, positions, output, mask.shape + rows.shape[1:], mask.ndim, add=False)


@expands("ScatterAdd")
def scatter_add(g: Translator, x0: Tensor, indices: Tensor, x1: Tensor, axis: int) -> Tensor:
    for each, size in enumerate(indices.shape):
        x1 = g.slice(x1, each, 0, size)
    return g.node("ScatterElements", x0, indices, x1, axis=axis, reduction="add", shaped=x0.shape)


@expands("OneHot")
def one_hot(g: Translator, x: Tensor, shape: Ints) -> Tensor:
    positions = indexing.locate(g, g.move_axis(x, -1, 0), shape, strict=False)
    hot = g.unsqueeze(positions, positions.ndim).equals(g.arange(math.prod(shape)))
    return g.reshape(g.number(hot), (*positions.shape, *shape))


@expands("RandomChoice")
def random_choice(g: Translator, x: Tensor, w: Tensor, shape: Ints, replace: bool) -> Tensor:
    *rows, entries = x.shape
    table, count = (math.prod(rows), entries), math.prod(shape)
    drawn = g.reshape(random.draw_indices(g, g.reshape(w, table), None, count, replace), (table[0], count))
    chosen = g.node(
        "GatherElements", g.reshape(x, table), g.cast(drawn, np.int64), axis=1, shaped=drawn.shape
    )
    return g.reshape(chosen, (*rows, *(shape or [1])))
