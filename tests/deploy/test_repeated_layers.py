"""A model that repeats its layers plans each form of layer once for a new size, with the same results."""

import random

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import _core, deploy
from shortcuts import noise
from sized_programs import Program

WIDTH = 8


def dense(x, name, width=WIDTH):
    return PF.affine(x, width, base_axis=2, name=name)


def stack(layer, depth, x):
    for number in range(depth):
        with nn.parameter_scope(f"layer_{'abcdefghijkl'[number]}"):
            x = layer(x, number)
    return x


def feed_forward(x, number):
    return x + dense(F.tanh(dense(x, "up")), "down")


def saved(build, path):
    deploy.save(path, build)
    return deploy.load(path)


def run_program(build, sizes):
    """Inputs, and the outputs of the program built for these sizes."""
    inputs, outputs = build(*sizes)
    for seed, x in enumerate(inputs.values()):
        x.d = noise(*x.shape, seed=seed)
    nn.forward_all(list(outputs.values()))
    return [x.d.copy() for x in inputs.values()], [y.d.copy() for y in outputs.values()]


def plans_made_by(action):
    before = _core.plans_made()
    action()
    return _core.plans_made() - before


def random_stack(seed):
    """Each layer holds a random program. Layers may share values and weights, and show what is within."""
    rng, program = random.Random(seed), Program(seed, 2)
    width = program.shape(1, 1)[2]
    is_tied, shows_inner, measures_inner, has_odd_layer, transposes = (rng.random() < 0.5 for _ in range(5))

    def build(batch, length):
        x = nn.Variable(program.shape(batch, length))
        positions = F.reshape(F.cos(F.arange(0, length)), (1, -1, 1))
        shared, outputs, sizes = F.sin(x), {}, []

        def layer(h, number):
            inner = program(F.tanh(dense(h, "in", width)) * positions + shared[:, ::-1])
            mixed = F.mean(F.tanh(inner), keepdims=True) + dense(h, "side", width)
            if shows_inner:
                outputs[f"inner{number}"] = F.identity(inner) if is_tied else inner
            sizes.append(inner.shape[number % 3])
            if transposes:
                h = F.transpose(F.transpose(h, (1, 0, 2)) * 0.9, (1, 0, 2))
            return h + mixed * (0.25 if has_odd_layer and number == 2 else 0.5)

        y = x
        for number in range(4):
            with nn.parameter_scope("tied" if is_tied else f"layer_{'abcd'[number]}"):
                y = layer(y, number)
        if measures_inner:
            y = y + F.constant(sizes[0] + 2 * sizes[1], (1, 1, 1))
        return {"x": x}, {"y": y, **outputs}

    return program, build


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


@pytest.mark.parametrize("seed", range(24))
def test_a_size_gives_the_same_bits_whatever_sizes_came_before(seed, tmp_path):
    program, build = random_stack(seed)
    model = saved(build, tmp_path / "m.nbla")
    assert plans_made_by(lambda: model(noise(*program.shape(5, 6)))) > 1, "it was planned whole"
    all_sizes = [(1, 1), (2, 2), (4, 3), (1, 4), (3, 4), (9, 17), (1, 60), (4, 3)]
    for sizes in random.Random(seed).sample(all_sizes, len(all_sizes)):
        inputs, expected = run_program(build, sizes)
        found, afresh = as_list(model(*inputs)), as_list(deploy.load(tmp_path / "m.nbla")(*inputs))
        for y, y_afresh, wanted in zip(found, afresh, expected, strict=True):
            np.testing.assert_array_equal(y, y_afresh)
            program.check(y, wanted)


def decoder(depth):
    def build(new, past):
        x = nn.Variable((1, new, WIDTH))
        inputs, outputs = {"x": x}, {}

        def layer(h, number):
            inputs[f"past{number}"] = cache = nn.Variable((1, past, WIDTH))
            outputs[f"present{number}"] = keys = F.concatenate(cache, dense(h, "key"), axis=1)
            weights = F.softmax(F.batch_matmul(dense(h, "query"), keys, transpose_b=True))
            return feed_forward(h + F.batch_matmul(weights, keys), number)

        y = stack(layer, depth, x * 2)
        return inputs, {"y": y, **outputs}

    return build


@pytest.mark.parametrize("depth", [3, 12])
def test_a_decoders_token_plans_one_attention_block_however_deep(depth, tmp_path):
    build = decoder(depth)
    model = saved(build, tmp_path / "m.nbla")
    counts = []
    for sizes in [(4, 5), (1, 9), (1, 10), (1, 11), (1, 10)]:
        inputs, expected = run_program(build, sizes)
        counts.append(plans_made_by(lambda: model(*inputs)))  # noqa: B023
        for y, wanted in zip(model(*inputs), expected, strict=True):
            np.testing.assert_allclose(y, wanted, rtol=1e-3, atol=1e-3)
    assert counts[2:] == [2, 2, 0]  # The model's own steps, and the block.


def test_a_new_size_reads_no_weight_of_a_layer(tmp_path):
    def build(n):
        x = nn.Variable((1, n, WIDTH))
        return {"x": x}, {"y": stack(feed_forward, 3, x * 2)}

    model = saved(build, tmp_path / "m.nbla")
    assert plans_made_by(lambda: model(noise(1, 3, WIDTH))) == 2
    (tmp_path / "m.nbla").write_bytes(b"")
    for size in range(2, 600):  # More than keep their plans.
        model(noise(1, size, WIDTH))
    (x,), (expected,) = run_program(build, [3])
    np.testing.assert_allclose(model(x), expected, atol=1e-5)


def test_a_guard_within_a_layer_names_its_own_line(tmp_path):
    def layer(x, number):
        h = dense(x, "up")
        if number == 0:
            assert h.shape[1] < 50
        else:
            assert h.shape[1] < 40
        return x + dense(h, "down")

    def build(n):
        x = nn.Variable((1, n, WIDTH))
        return {"x": x}, {"y": stack(layer, 3, x)}

    model = saved(build, tmp_path / "m.nbla")
    assert model(noise(1, 39, WIDTH)).shape == (1, 39, WIDTH)
    first_line = layer.__code__.co_firstlineno
    for size, line in [(45, first_line + 5), (55, first_line + 3)]:
        with pytest.raises(ValueError, match=f"cannot take n = {size} .* line {line} of"):
            model(noise(1, size, WIDTH))


def test_an_error_within_a_layer_names_its_function(tmp_path):
    def build(n):
        x, ids = nn.Variable((1, n, WIDTH)), nn.Variable((1, n))
        y = stack(lambda h, _: h + dense(dense(h, "up") * PF.embed(ids, 5, WIDTH), "down"), 3, x)
        return {"x": x, "ids": ids}, {"y": y}

    model = saved(build, tmp_path / "m.nbla")
    with pytest.raises(RuntimeError, match=r"^embed: indices must be from 0 to 4, got 7"):
        model(noise(1, 2, WIDTH), np.array([[1, 7]]))
    assert model(noise(1, 2, WIDTH), np.array([[1, 4]])).shape == (1, 2, WIDTH)


def test_a_kv_cache_grows_in_place_within_layers(tmp_path):
    build = decoder(3)
    model = saved(build, tmp_path / "m.nbla")
    (x, *caches), _ = run_program(build, (1, 3000))
    for _ in range(3):
        pasts = caches
        expected = model(x, *map(np.copy, pasts))
        y, *caches = model(x, *pasts)
        for found, wanted in zip([y, *caches], expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    assert all(map(np.shares_memory, pasts, caches))
