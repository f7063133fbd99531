"""Features and trees, from before neural networks. Most are in the domain ai.onnx.ml."""

from __future__ import annotations

import functools
import math
from typing import Literal

import numpy as np

from nbla.onnx._import.arithmetic import cast, equal, minimum, negate, neutral, reduce, where
from nbla.onnx._import.dtypes import FLOAT32, INT64
from nbla.onnx._import.movement import along, broadcast, cut, gather, move_axis, reshape, scatter
from nbla.onnx._import.ops.activation import along_one_axis, sigmoid
from nbla.onnx._import.program import Array, UnsupportedError
from nbla.onnx._import.registry import converter
from nbla.onnx._import.tensor import Constant, Tensor, as_tensor, full

_ML = "ai.onnx.ml"


@converter("ArrayFeatureExtractor", domain=_ML)
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    rows = reshape(x, (1, x.size)) if x.ndim == 1 else x
    return gather(rows, reshape(indices, (indices.size,)), rows.ndim - 1)


@converter("Binarizer", domain=_ML)
def binarize(x: Tensor, *, threshold: float) -> Tensor:
    return cast(x > (threshold if x.is_float else math.floor(threshold)), x.dtype)


@converter("Scaler", domain=_ML)
def scale_features(
    x: Tensor, *, offset: list[float] | None = None, scale: list[float] | None = None
) -> Tensor:
    return (cast(x, FLOAT32) - Constant(offset or 0, FLOAT32)) * Constant(scale or 1, FLOAT32)


def _occurrences(rows: Tensor, grams: Array, gap: int) -> Tensor:
    """How often each n-gram is in each row, with its items ``gap`` apart: (rows, n-grams)."""
    starts = max(rows.shape[1] - (grams.shape[1] - 1) * gap, 0)
    matches = [
        equal(
            reshape(cut(rows, {1: slice(i * gap, i * gap + starts)}), (rows.shape[0], starts, 1)),
            Constant(items),
        )
        for i, items in enumerate(grams.T)
    ]
    return reduce("Add2", cast(functools.reduce(minimum, matches), FLOAT32), [1], keepdims=False)


@converter("TfIdfVectorizer")
def count_grams(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Tensor:
    rows = reshape(cast(x, INT64), (math.prod(x.shape[:-1]), x.shape[-1]))
    y: Tensor = full((max(ngram_indexes) + 1, rows.shape[0]), 0, FLOAT32)
    first = 0
    for length, items in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = items.reshape(-1, length)
        own, first = slice(first, first + len(grams)), first + len(grams)
        if not len(grams) or not min_gram_length <= length <= max_gram_length:
            continue
        gaps = range(1, 2 if length == 1 else min(max_skip_count, rows.shape[1]) + 2)
        terms = [_occurrences(rows, grams, gap) for gap in gaps]
        counts = sum(terms[1:], terms[0])
        counts = minimum(counts, 1) if mode == "IDF" else counts
        if mode != "TF" and weights:
            counts = counts * Constant(weights[own], FLOAT32)
        y = scatter(y, Constant(ngram_indexes[own]), move_axis(counts, 0, 1), "Add2")
    return reshape(move_axis(y, 0, 1), (*x.shape[:-1], y.shape[0]))


_LESS_OR_EQUAL, _LESS, _GREATER_OR_EQUAL, _GREATER, _EQUAL, _NOT_EQUAL, _MEMBER = range(7)


def _member_table(modes: Array, values: Array) -> Array:
    """For each node its set, filled up with NaN."""
    sets = [part[~np.isnan(part)] for part in np.split(values, np.flatnonzero(np.isnan(values)))]
    table = np.full((len(modes), max(1, *map(len, sets))), np.nan, values.dtype)
    for place, members in zip(np.flatnonzero(modes == _MEMBER), sets, strict=False):
        table[place, : len(members)] = members
    return table


def _goes_true(mode: int, x: Tensor, split: Tensor, members: Tensor) -> Tensor:
    if mode == _MEMBER:
        return reduce("Maximum2", equal(reshape(x, (*x.shape, 1)), members), [2], keepdims=False)
    if mode in (_EQUAL, _NOT_EQUAL):
        return equal(x, split) if mode == _EQUAL else negate(equal(x, split))
    if mode > _MEMBER:
        raise UnsupportedError(f"the mode {mode} is not supported")
    low, high = (x, split) if mode in (_LESS_OR_EQUAL, _LESS) else (split, x)
    return low < high if mode in (_LESS, _GREATER) else low <= high


# `nodes_hitrates` is a hint for speed.
@converter("TreeEnsemble", domain=_ML)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: Literal[0, 1, 2, 3],
    leaf_targetids: list[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_featureids: list[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    post_transform: Literal[0, 1, 2],
    tree_roots: list[int],
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: list[int] | None = None,
) -> Tensor:
    """Every sample goes down every tree, a level at a time. Leaves are numbered after the nodes."""
    count, leaves = len(nodes_featureids), np.arange(len(leaf_targetids))
    if_true = np.append(np.array(nodes_truenodeids) + count * np.array(nodes_trueleafs), count + leaves)
    if_false = np.append(np.array(nodes_falsenodeids) + count * np.array(nodes_falseleafs), count + leaves)
    members = _member_table(nodes_modes, np.zeros(0) if membership_values is None else membership_values)
    missing = Constant(nodes_missing_value_tracks_true or [0] * count, bool)
    reached, places = np.array(tree_roots), broadcast(Constant(tree_roots), (x.shape[0], len(tree_roots)))
    for _ in range(count + 1):
        if reached.min() >= count:
            break
        reached, node = np.union1d(if_true[reached], if_false[reached]), minimum(places, count - 1)
        feature = gather(x, gather(Constant(nodes_featureids), node, 0), 1, batch_dims=1)
        split, sets = (gather(Constant(table, x.dtype), node, 0) for table in (nodes_splits, members))
        modes, truth = gather(Constant(nodes_modes), node, 0), gather(missing, node, 0)
        for mode in np.unique(nodes_modes).tolist():
            applies = minimum(equal(modes, mode), equal(feature, feature))
            truth = where(applies, _goes_true(mode, feature, split, sets), truth)
        places = where(truth, gather(Constant(if_true), places, 0), gather(Constant(if_false), places, 0))
    else:
        raise ValueError("a tree has a cycle")

    function = ("Add2", "Add2", "Minimum2", "Maximum2")[aggregate_function]
    leaf = reshape(places - count, (*places.shape, 1))
    counts = equal(gather(Constant(leaf_targetids), leaf, 0), along(Constant(np.arange(n_targets)), 2, 3))
    votes = where(counts, gather(Constant(leaf_weights, x.dtype), leaf, 0), neutral(function, x.dtype))
    y = where(
        reduce("Maximum2", counts, [1], keepdims=False), reduce(function, votes, [1], keepdims=False), 0
    )
    y = y / len(tree_roots) if aggregate_function == 0 else y
    if post_transform == 1:
        return along_one_axis("Softmax", y, 1)
    return as_tensor(sigmoid(y), y.dtype) if post_transform == 2 else y
