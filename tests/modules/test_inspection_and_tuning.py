"""Printing a module, its summary, its modes, freezing and low-rank adapters."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from shortcuts import noise, same, train, value, var


class Block(nn.Module):
    def call(self, x):
        h = PF.convolution(x, 4, (3, 3), pad=(1, 1), with_bias=False)
        return F.relu(PF.batch_normalization(h, batch_stat=self.training))


class Net(nn.Module):
    def __init__(self):
        self.blocks = {"<a>": Block(), "b": Block()}

    def call(self, x):
        for block in self.blocks.values():
            x = block(x)
        return PF.affine(x, 5, name="head")


IMAGES = noise(2, 3, 6, 6)


@pytest.fixture
def net():
    net = Net()
    net(var(IMAGES))
    return net


def trained(net):
    return list(net.get_parameters(grad_only=True))


def test_the_tree(net):
    assert repr(Block()) == "Block"
    lines = repr(net).splitlines()
    assert lines[:3] == [
        "Net - 1,009 parameters, 993 trainable",
        "  blocks.<a>: Block - 124 parameters, 116 trainable",
        "    conv: W (4, 3, 3, 3) - 108 parameters",
    ]
    assert lines[-1] == "  head/affine: W (144, 5), b (5,) - 725 parameters"
    assert "blocks.&lt;a&gt;" in net._repr_html_() and "<a>" not in net._repr_html_()


def test_the_summary():
    summary = Net().summary(var(IMAGES) * 2)
    layers = {layer.path: layer for layer in summary.layers}
    first, second, head = 2 * 2 * 36 * 108, 2 * 2 * 36 * 144, 2 * 2 * 144 * 5
    assert (layers[""].shapes, layers[""].flops) == (((2, 5),), first + second + head)
    block = layers["@blocks.b"]
    assert (block.shapes, block.flops, block.activation_bytes) == (((2, 4, 6, 6),), second, 3 * 4 * 288)
    assert layers["@blocks.<a>/conv"].flops == first and layers["head/affine"].parameters == 725
    assert str(summary).endswith("1,009 parameters in 0.00 MB, 993 trainable")
    assert "&lt;a&gt;" in summary._repr_html_()


def test_train_and_eval(net):
    assert net.eval() is net and not net.blocks["b"].training
    assert net.train() is net and net.blocks["b"].training


def test_programs_keep_the_new_names_for_themselves():
    class Trainer:
        def train(self):
            return "an epoch"

    class Agent(nn.Module, Trainer):
        def __init__(self):
            self.eval = False

    assert Agent().train() == "an epoch" and Agent().eval is False
    assert list(nn.Sequential(summary=Block()).submodules) == ["summary"]


def test_freezing_outlasts_new_graphs(net):
    everything = trained(net)
    net.freeze("blocks", "*/b")
    weight = net.get_parameters()["@blocks.b/conv/W"]
    weight.grad.zero()
    train(net(var(IMAGES)))
    assert trained(net) == ["head/affine/W"] and weight.grad.zeroing
    net.unfreeze()
    assert trained(net) == everything
    with pytest.raises(ValueError, match="freeze: 'block' matches no parameter"):
        net.freeze("head", "block")
    assert trained(net) == everything
    with pytest.raises(ValueError, match=r"there is no parameter\. Layers make theirs when"):
        Net().freeze()


def test_adapters_start_at_zero_train_alone_and_are_saved(net, tmp_path):
    x = var(IMAGES)
    before = value(net.eval()(x))
    net.add_adapters(rank=2, alpha=6)
    assert trained(net) == ["head/affine/W.adapter/down", "head/affine/W.adapter/up"]
    same(value(net(x)), before)
    solver = S.Sgd(0.1)
    solver.set_parameters(net.get_parameters(grad_only=True))
    solver.zero_grad()
    train(net(x))
    solver.update()
    down, up = (part.d for part in solver.get_parameters().values())
    features = value(net.blocks["b"](net.blocks["<a>"](x))).reshape(2, -1)
    assert up.any()
    same(value(net(x)), before + 3 * features @ down @ up, atol=1e-4)
    net.save_parameters(tmp_path / "tuned.h5")
    other = Net().eval()
    other.load_parameters(tmp_path / "tuned.h5")
    same(value(other(x)), value(net(x)))
    with pytest.raises(ValueError, match="has an adapter already"):
        net.add_adapters("head")


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: PF.affine(x, (2, 3), -1),
        lambda x: PF.affine(x, 3, 1, apply_w=F.tanh),
        lambda x: PF.multi_head_attention(x, x, x, 2)[0],
    ],
)
def test_an_adapter_acts_as_a_change_of_its_weight(layer):
    x = var(noise(3, 2, 4))
    layer(x)
    nn.add_adapters(rank=2)
    parameters = nn.get_parameters(grad_only=False)
    ups = {name.partition(".adapter")[0]: up for name, up in parameters.items() if name.endswith("/up")}
    for up in ups.values():
        up.d = noise(*up.shape)
    adapted = value(layer(x))
    for name, up in ups.items():
        parameters[name].d += np.tensordot(parameters[f"{name}.adapter/down"].d, up.d, 1)
        up.d = 0
    same(adapted, value(layer(x)), atol=1e-5)


def test_rms_normalization_has_a_scale_for_each_feature():
    same(value(PF.rms_normalization(var([[3, 4]]), eps=0)), np.array([[3, 4]]) / 12.5**0.5)
    assert nn.get_parameters()["rms_normalization/gamma"].shape == (2,)


def test_the_file_of_a_submodule_is_not_taken_for_its_parents(tmp_path):
    net = Net()
    net(var(IMAGES))
    net.blocks["b"].save_parameters(tmp_path / "block.h5")
    names = list(net.get_parameters())
    with pytest.raises(ValueError, match=r"holds the parameters of the submodule '@blocks\.b'"):
        net.load_parameters(tmp_path / "block.h5")
    assert list(net.get_parameters()) == names
    net.load_parameters(tmp_path / "block.h5", raise_if_missing=False)
    assert "conv/W" in net.get_parameters()


def test_an_adapter_counts_for_its_layer(net):
    net.add_adapters(rank=2)
    head = next(layer for layer in net.summary(var(IMAGES)).layers if layer.path == "head/affine")
    assert (head.shapes, head.flops) == (((2, 5),), 2 * 2 * (144 * 5 + 144 * 2 + 2 * 5))


def test_adapters_are_not_loaded_behind_a_graph(net, tmp_path):
    net.save_parameters(tmp_path / "base.h5")
    net.add_adapters(rank=2)
    net.get_parameters()["head/affine/W.adapter/up"].d = noise(2, 5)
    net.save_parameters(tmp_path / "tuned.h5")
    built, unbuilt = Net(), Net()
    built(var(IMAGES))
    names = list(built.get_parameters())
    with pytest.raises(ValueError, match=r"tuned\.h5': it has adapters, .* that were built without"):
        built.load_parameters(tmp_path / "tuned.h5")
    assert list(built.get_parameters()) == names
    for file in ("base.h5", "base.h5", "tuned.h5"):
        unbuilt.load_parameters(tmp_path / file)
    same(value(unbuilt(var(IMAGES))), value(net(var(IMAGES))))


def test_nor_are_they_in_the_current_scope(tmp_path):
    x = var(noise(2, 3))
    PF.affine(x, 4)
    nn.save_parameters(tmp_path / "base.h5")
    nn.add_adapters(rank=2)
    nn.get_parameters()["affine/W.adapter/up"].d = noise(2, 4)
    nn.save_parameters(tmp_path / "tuned.h5")
    expected = value(PF.affine(x, 4))
    with nn.parameter_scope("", {}):
        PF.affine(x, 4)
        with pytest.raises(ValueError, match=r"tuned\.h5' has adapters, .* that were built without"):
            nn.load_parameters(tmp_path / "tuned.h5")
    with nn.parameter_scope("", {}):
        nn.load_parameters(tmp_path / "base.h5")
        nn.load_parameters(tmp_path / "tuned.h5")
        same(value(PF.affine(x, 4)), expected)
