import numpy as np
import pytest

import nbla as nn
import nbla.functions as F

SOURCE = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def leaf(values):
    values = np.float32(values)
    return nn.Variable.from_numpy_array(values, np.zeros_like(values), need_grad=True)


def random_key(rng):
    """Up to an entry for each axis of SOURCE, of every kind."""
    key, axis = [], 0
    skip_at = rng.randint(8)
    while axis < SOURCE.ndim and rng.rand() < 0.9:
        if len(key) == skip_at:
            key.append(...)
            axis = rng.randint(axis, SOURCE.ndim)
            skip_at = None
        size = SOURCE.shape[axis]
        mask = np.zeros(SOURCE.shape[axis : axis + rng.randint(1, 3)], bool)
        mask.flat[rng.permutation(mask.size)[:2]] = True
        kinds = [
            np.int64(rng.randint(-size, size)),
            slice(None),
            slice(rng.randint(-6, 6), None, rng.choice([-2, 1, 2])),
            rng.randint(-size, size, 2).tolist(),
            rng.randint(-size, size, (3, 1)),
            mask,
            None,
        ]
        key.append(kinds[rng.randint(len(kinds))])
        axis += mask.ndim if key[-1] is mask else key[-1] is not None
    if skip_at is None:
        key += [slice(None)] * (SOURCE.ndim - axis)
    return tuple(key)


def with_tensors(key, kind):
    return tuple(kind.from_numpy_array(e) if isinstance(e, np.ndarray) else e for e in key)


@pytest.mark.parametrize("index_kind", [None, nn.Variable, nn.NdArray])
def test_keys_select_what_numpy_does(index_kind):
    rng = np.random.RandomState(0)
    for _ in range(300):
        key = random_key(rng)
        given = with_tensors(key, index_kind) if index_kind else key
        np.testing.assert_array_equal(
            nn.NdArray.from_numpy_array(SOURCE)[given].data, SOURCE[key], strict=True
        )
        if index_kind is nn.NdArray:
            continue
        x = leaf(SOURCE)
        y = x[given]
        y.forward()
        y.backward()
        np.testing.assert_array_equal(y.d, SOURCE[key], str(key), strict=True)
        uses = np.bincount(np.ravel(SOURCE[key]).astype(int), minlength=SOURCE.size)
        np.testing.assert_array_equal(x.g.ravel(), uses, str(key))


@pytest.mark.parametrize("index_kind", [None, nn.Variable, nn.NdArray])
def test_assignments_change_what_numpy_does(index_kind):
    rng = np.random.RandomState(1)
    for _ in range(300):
        key = random_key(rng)
        given = with_tensors(key, index_kind) if index_kind else key
        patch = leaf(-1 - rng.rand(*SOURCE[key].shape[rng.randint(2) :]))
        expected = SOURCE.copy()
        expected[key] = patch.d
        array, x = nn.NdArray.from_numpy_array(SOURCE), leaf(SOURCE)
        y = x * 1
        array[given] = y[given] = patch
        y.forward()
        y.backward()
        np.testing.assert_array_equal(array.data, expected, str(key))
        np.testing.assert_array_equal(y.d, expected, str(key))
        np.testing.assert_array_equal(x.g, expected >= 0, str(key))
        assert patch.g.sum() == np.sum(expected < 0)


@pytest.mark.parametrize(
    ("key", "error", "pattern"),
    [
        ([0, 2], IndexError, "index 2 is out of range for axis 0"),
        ([np.nan], IndexError, "index nan"),
        (([0, 1], [0, 1, 2]), IndexError, "do not broadcast"),
        (np.ones(3, bool), IndexError, "mask of shape"),
        ((0,) * 5, IndexError, "at most 4"),
        ((..., ...), IndexError, "one Ellipsis"),
        (1.0, TypeError, "an index must be"),
        ("a", TypeError, "an index must be"),
    ],
)
def test_bad_keys(key, error, pattern):
    for x in (leaf(SOURCE), nn.NdArray.from_numpy_array(SOURCE)):
        with pytest.raises(error, match=pattern):
            x[key]
        with pytest.raises(error, match=pattern):
            x[key] = 0


def test_a_value_that_does_not_fit_changes_nothing():
    y = leaf([1, 2, 3]) * 2
    with pytest.raises(RuntimeError, match=r"shape \(3,\) cannot be assigned"):
        y[1:] = [1, 2, 3]
    assert y.parent.name == "MulScalar"


def test_an_index_variable_is_read_by_each_forward():
    index = nn.Variable((1,))
    y = leaf([[1, 2, 3], [4, 5, 6]])[:, index]
    for column in (0, 2):
        index.d = np.array([column])
        y.forward()
        assert y.d.ravel().tolist() == [column + 1, column + 4]


@pytest.mark.parametrize("is_leaf", [False, True])
def test_earlier_consumers_follow_an_assignment(is_leaf):
    x = leaf([1, 2, 3]) if is_leaf else leaf([0, 1, 2]) + 1
    doubled = x * 2
    x[1] = 7
    doubled.forward()
    assert doubled.d.tolist() == [2, 14, 6]


def test_an_assignment_may_read_its_target():
    x = leaf([1, 2, 3])
    y = x + 0
    y[1] += y[0]
    y[2] += y[1]
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    assert (y.d.tolist(), x.g.tolist()) == ([1, 3, 6], [3, 2, 1])


def test_an_assignment_leaves_earlier_gradients_right():
    x = leaf([0, 1])
    with nn.auto_forward():
        y = F.exp(x)
        squares = y * y
        y[0] = 5
        (squares + y).backward()
    np.testing.assert_allclose(x.g, [2, 2 * np.e**2 + np.e], rtol=1e-6)


def test_an_assigned_leaf_keeps_its_array():
    x = leaf([1, 2, 3])
    twin = x.get_unlinked_variable()
    x[1] = 7
    x.d = np.float32([4, 5, 6])
    x.forward()
    assert x.d.tolist() == twin.d.tolist() == [4, 7, 6]


def test_masked_fill_is_in_place():
    mask, array, weight = leaf([0, 1]), nn.NdArray.from_numpy_array([1.0, 2.0]), leaf([1, 2])
    array.masked_fill(mask.data, 7)
    with nn.auto_forward():
        weight.masked_fill_(mask, 7)
        hidden = weight * 2
        hidden.bool_fill_(mask, 0)
    assert array.data.tolist() == weight.d.tolist() == [1, 7]
    assert weight.parent is None
    assert hidden.d.tolist() == [2, 0]


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3), (5, 1, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 2), (4, 3, 2)])
def test_matmul_follows_numpy(left, right):
    a, b = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in (left, right))
    y = leaf(a) @ leaf(b)
    y.forward()
    for result in (y.d, (leaf(a).data @ leaf(b).data).data):
        np.testing.assert_array_equal(result, a @ b, strict=True)
