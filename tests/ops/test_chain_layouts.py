"""Elementwise chains and reductions give NumPy's answers however their operands lie in memory."""

import itertools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F

# On both sides of a vector, of a quarter tile and of a tile.
SIZES = [1, 2, 3, 7, 16, 17, 63, 128, 130, 512, 515, 1100]
MOST_ELEMENTS = 150_000
SEEDS = range(40)


def random_shape(rng):
    while True:
        shape = tuple(rng.choice(SIZES[: rng.choice([6, len(SIZES)])], rng.randint(1, 5)).tolist())
        if np.prod(shape) <= MOST_ELEMENTS:
            return shape


def random_view(rng, shape, draw):
    """An NdArray of `shape` that may be broadcast, sliced and transposed, and the same in NumPy."""
    ndim = len(shape)
    sizes = np.where(rng.rand(ndim) < 0.15, 1, shape)
    steps = rng.choice([1, 1, 1, 1, 1, 1, 2, -1], ndim)
    margins = rng.choice([0, 0, 0, 1], ndim)
    order = rng.permutation(ndim) if rng.rand() < 0.6 else np.arange(ndim)
    stored = draw(tuple((sizes * abs(steps) + margins)[order])).astype(np.float32)
    axes = np.argsort(order).tolist()
    key = tuple(
        slice(margin, None, step) if step > 0 else slice(size - 1, None, step)
        for size, step, margin in zip(sizes.tolist(), steps.tolist(), margins.tolist(), strict=True)
    )
    view = F.broadcast(F.transpose(nn.NdArray.from_numpy_array(stored), axes)[key], shape)
    return view, np.broadcast_to(stored.transpose(axes)[key], shape).astype(float)


def axis_sets(ndim):
    return [axes for count in range(ndim + 1) for axes in itertools.combinations(range(ndim), count)]


def whole_numbers(rng):
    """Their sums and products are exact in any order, so a single element missed or repeated shows."""
    return lambda shape: rng.randint(-9, 10, shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_reductions(seed, backend):
    rng = np.random.RandomState(seed)
    shape = random_shape(rng)
    x, values = random_view(rng, shape, whole_numbers(rng))
    y, distinct = random_view(rng, shape, rng.standard_normal)
    z, signs = random_view(rng, shape, lambda size: rng.choice([-1, 1], size))
    for axes in axis_sets(len(shape)):
        np.testing.assert_array_equal(F.sum(x, axes).data, values.sum(axes), f"sum over {axes}")
        np.testing.assert_array_equal(F.max(y, axes).data, distinct.max(axes), f"max over {axes}")
        np.testing.assert_array_equal(F.min(y, axes).data, distinct.min(axes), f"min over {axes}")
        np.testing.assert_array_equal(F.prod(z, axes).data, signs.prod(axes), f"prod over {axes}")


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_along_an_axis(seed, backend):
    rng = np.random.RandomState(seed)
    shape = random_shape(rng)
    x, values = random_view(rng, shape, whole_numbers(rng))
    for axis in range(len(shape)):
        np.testing.assert_array_equal(F.max(x, axis, only_index=True).data, values.argmax(axis))
        np.testing.assert_array_equal(F.cumsum(x, axis).data, values.cumsum(axis))


@pytest.mark.parametrize("seed", SEEDS)
def test_operands_of_different_layouts(seed, backend):
    rng = np.random.RandomState(seed)
    shape = random_shape(rng)
    (a, first), (b, second), (c, third) = (random_view(rng, shape, whole_numbers(rng)) for _ in range(3))
    d, smaller = random_view(rng, [rng.choice([1, size]) for size in shape], whole_numbers(rng))
    np.testing.assert_array_equal((a - b).data, first - second)
    np.testing.assert_array_equal((d * a).data, smaller * first)
    np.testing.assert_array_equal(F.add_n(a, b, c, a).data, 2 * first + second + third)
    letters = "ijkl"[: len(shape)]
    for kept in axis_sets(len(shape)):  # A product and its sum are one chain.
        equation = f"{letters},{letters}->{''.join(letters[axis] for axis in kept)}"
        np.testing.assert_array_equal(
            F.einsum(a, b, equation=equation).data, np.einsum(equation, first, second), equation
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_two_sums_in_one_chain(seed, backend):
    rng = np.random.RandomState(seed)
    shape = random_shape(rng)
    x, values = random_view(rng, shape, lambda size: 3 + rng.standard_normal(size))
    for kept in axis_sets(len(shape)):
        over = tuple(axis for axis in range(len(shape)) if axis not in kept)
        _, mean, variance = F.tensor_normalization(x, kept, output_stat=True)
        np.testing.assert_allclose(mean.data, values.mean(over, keepdims=True), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(variance.data, values.var(over, keepdims=True), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shape", [(70_001,), (300, 515), (40_000, 3), (3, 40_000), (70, 5, 600)])
def test_sums_of_several_parts(shape, backend):
    values = whole_numbers(np.random.RandomState(0))(shape).astype(np.float32)
    x = nn.NdArray.from_numpy_array(values)
    for axes in axis_sets(len(shape)):
        np.testing.assert_array_equal(F.sum(x, axes).data, values.sum(axes), f"sum over {axes}")


@pytest.mark.parametrize("columns", [*range(1, 10), 15, 16, 17, 49])
@pytest.mark.parametrize("rows", [16, 37, 301])
def test_narrow_rows_that_share_a_vector(rows, columns, backend):
    draw = whole_numbers(np.random.RandomState(0))
    values = draw((3, rows, columns)).astype(np.float32)
    x = nn.NdArray.from_numpy_array(values)
    for shape in [(3, rows, 1), (3, 1, columns)]:
        other = draw(shape).astype(np.float32)
        np.testing.assert_array_equal((x - nn.NdArray.from_numpy_array(other)).data, values - other)
    np.testing.assert_array_equal((-x[:, :, ::2]).data, -values[:, :, ::2])
    np.testing.assert_array_equal(F.sum(x, 2).data, values.sum(2))
    # A NaN must not reach the rows that lie beside its own.
    values[:, ::5, -1] = np.nan
    for reduce, expected in [(F.sum, np.sum), (F.max, np.max), (F.min, np.min)]:
        np.testing.assert_array_equal(
            reduce(nn.NdArray.from_numpy_array(values), 2).data, expected(values, 2)
        )


@pytest.mark.parametrize("columns", [2, 3, 4, 7, 9, 16])
def test_short_rows_whose_results_lie_apart(columns, backend):
    """With few knots, a tile's rows run over the points."""
    draw = whole_numbers(np.random.RandomState(0))
    values = draw((2, 301, 5, columns)).astype(np.float32)
    few_knots = nn.NdArray.from_numpy_array(values)[:, :, :3]
    for reduce, expected in [(F.sum, np.sum), (F.max, np.max), (F.min, np.min)]:
        np.testing.assert_array_equal(reduce(few_knots, 3).data, expected(values[:, :, :3], 3))

    points, knots = draw((301, 1, columns)), draw((1, 3, columns))
    a, b = (nn.Variable.from_numpy_array(x.astype(np.float32)) for x in (points, knots))
    distances = F.sum((a - b) ** 2, 2)
    nn.set_plan_mode("always")
    distances.forward(clear_buffer=True)
    np.testing.assert_allclose(distances.d, ((points - knots) ** 2).sum(2), rtol=1e-6)


def test_kept_columns_that_lie_apart_in_the_result(backend):
    """The walk follows the second operand, and the result has the order of the first."""
    draw = whole_numbers(np.random.RandomState(0))
    first, second = draw((2, 5, 3)).astype(np.float32), draw((3, 5, 2)).astype(np.float32)
    a, b = (nn.NdArray.from_numpy_array(values) for values in (first, second))
    result = F.einsum(a, b, equation="ijk,kji->ik")
    np.testing.assert_array_equal(result.data, np.einsum("ijk,kji->ik", first, second))
