"""Modules in lists, tuples and dictionaries are trained and saved."""

from collections import OrderedDict, deque
from types import SimpleNamespace

import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla.experimental import parametric_function_classes as classes
from shortcuts import noise, same, solver_for, train, value, var


class Block(nn.Module):
    def call(self, x):
        return PF.affine(x, 4, with_bias=False)


class Net(nn.Module):
    def __init__(self, wrap):
        block = Block()
        self.blocks, self.run_block = wrap(block), lambda x: block(x)

    def call(self, x):
        return PF.affine(self.run_block(x), 2, with_bias=False)


WRAPS = {
    "blocks.0": lambda block: [block],
    "blocks.1": lambda block: (None, block),
    "blocks.2": lambda block: deque([1, "two", block]),
    "blocks.head": lambda block: SimpleNamespace(head=block),
    "blocks.7": lambda block: {7: block},
    "blocks.a.b.0.0": lambda block: OrderedDict({"a/b": [(block,)]}),
}


def x():
    return var(noise(2, 4))


@pytest.mark.parametrize("name", WRAPS)
@pytest.mark.parametrize("suffix", [".h5", ".protobuf"])
def test_they_are_trained_and_saved(name, suffix, tmp_path):
    net = Net(WRAPS[name])
    y = net(x())
    parameters = net.get_parameters()
    assert list(parameters) == [f"@{name}/affine/W", "affine/W"]
    before = [p.d.copy() for p in parameters.values()]
    net.zero_grad()
    train(F.sum(y))
    solver_for(S.Sgd(0.1), **parameters).update()
    assert all((p.d != old).any() for p, old in zip(parameters.values(), before, strict=True))

    net.save_parameters(tmp_path / f"net{suffix}")
    fresh, built = Net(WRAPS[name]), Net(WRAPS[name])
    built(x())
    for other in (fresh, built):
        other.load_parameters(tmp_path / f"net{suffix}")
        same(value(other(x())), value(y))


def test_one_that_is_appended_later_counts():
    net = Net(lambda block: [block])
    net.blocks.append(Block())
    net.blocks.append(net.blocks)
    net.blocks[1](x())
    net.training = False
    assert list(net.get_parameters()) == ["@blocks.1/affine/W"] and not net.blocks[1].training


def test_a_file_without_them_still_loads(tmp_path):
    weights = var(noise(4, 2), need_grad=True)
    nn.save_parameters(tmp_path / "older.h5", {"affine/W": weights})
    net = Net(lambda block: [block])
    net(x())
    net.load_parameters(tmp_path / "older.h5")
    same(net.get_parameters()["affine/W"].d, weights.d)


@pytest.mark.parametrize("wrap", [lambda block: [block], lambda block: {block}])
def test_one_that_is_an_attribute_too_keeps_that_name(wrap):
    net = Net(wrap)
    net.inner = nn.Module()
    (net.inner.first,) = net.blocks
    net(x())
    assert list(net.get_parameters()) == ["@inner/@first/affine/W", "affine/W"]


def test_a_way_back_to_the_parent_is_no_child():
    net = Net(lambda block: block)
    net.blocks.owner = [net]
    net(x())
    assert list(net.blocks.get_parameters()) == ["affine/W"]
    assert list(net.get_parameters()) == ["@blocks/affine/W", "affine/W"]


def test_what_cannot_be_named_raises():
    with pytest.raises(TypeError, match="the set 'blocks' holds a Module"):
        Net(lambda block: {block}).get_parameters()
    with pytest.raises(ValueError, match=r"two things .* 'blocks\.1'"):
        Net(lambda block: {1: block, "1": Block()}).get_parameters()


class Stack(classes.Module):
    def __init__(self):
        self.layers = [classes.Affine(4, 4), {"last": classes.Affine(4, 2, with_bias=False)}]
        self.gains = (var(noise(1, 2) * nn.random.prng.rand(), need_grad=True),)

    def __call__(self, x):
        self.results = [self.layers[1]["last"](self.layers[0](x))]
        return self.results[0] * self.gains[0]


def test_the_layer_classes_find_them_too(tmp_path):
    stack, other = Stack(), Stack()
    expected = value(stack(x()))
    assert list(stack.get_parameters()) == ["layers.0/W", "layers.0/b", "layers.1.last/W", "/gains.0"]
    stack.save_parameters(tmp_path / "stack.h5")
    other.load_parameters(tmp_path / "stack.h5")
    same(value(other(x())), expected)
