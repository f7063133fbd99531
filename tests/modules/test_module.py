"""Modules, the layer classes and the training framework."""

import numpy as np
import pytest

import nbla as nn
import nbla.experimental.parametric_function_classes as PFC
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla.core.modules import ResUnit
from nbla.experimental.framework import Data, Trainer, Worker
from nbla.experimental.framework.updater import Updater
from nbla.utils.data_iterator import data_iterator_simple


def random_input(*shape):
    return nn.Variable.from_numpy_array(np.random.RandomState(0).randn(*shape).astype(np.float32))


def value(y):
    y.forward()
    return y.d.copy()


class DenseBlock(nn.Module):
    def __init__(self, width=3):
        self.width = width

    def call(self, x):
        return PF.batch_normalization(PF.affine(x, self.width, with_bias=False), batch_stat=self.training)


class Net(nn.Module):
    def __init__(self, width=3):
        self.first = DenseBlock()
        self.second = DenseBlock(width)
        self.again = self.first

    def head(self, x):
        return PF.affine(x, 2, with_bias=False)

    def call(self, x):
        return self.head(self.second(self.again(self.first(x))))


def test_parameters_stay_in_their_module_and_are_listed_once():
    net = Net()
    net(random_input(4, 3))
    assert not nn.get_parameters(grad_only=False)
    block = ["affine/W", "bn/beta", "bn/gamma"]
    expected = [f"@{owner}/{name}" for owner in ("first", "second") for name in block] + ["affine/W"]
    assert list(net.get_parameters(grad_only=True)) == expected
    assert len(net.get_parameters()) == len(expected) + 4
    assert list(net.get_parameters(recursive=False)) == ["affine/W"]
    assert net.second.get_path_name() == "@net/@second"


def test_training_reaches_submodules():
    net = Net()
    net.training = False
    assert net.second(random_input(4, 3)).parent.arguments["batch_stat"] is False


def test_a_replaced_submodule_is_forgotten():
    net = Net()
    net.second = None
    del net.again
    assert list(net.submodules) == ["first"]


def test_a_reference_to_the_parent_is_no_endless_loop():
    net = Net()
    net(random_input(4, 3))
    names = list(net.get_parameters())
    net.second.owner = net
    assert list(net.get_parameters()) == names
    assert net.is_root()


def test_static_methods_work_and_an_error_leaves_the_scope():
    class Faulty(nn.Module):
        @staticmethod
        def double(x):
            return 2 * x

        def call(self, x):
            raise KeyError(self.double(x))

    outer = nn.get_current_parameter_scope()
    with pytest.raises(KeyError, match="6"):
        Faulty()(3)
    assert nn.get_current_parameter_scope() is outer


@pytest.mark.parametrize("built_first", [False, True])
def test_save_and_load(tmp_path, built_first):
    x, saved, loaded = random_input(4, 3), Net(), Net()
    expected = value(saved(x))
    saved.save_parameters(tmp_path / "net.h5")
    early = loaded(x) if built_first else None
    loaded.load_parameters(tmp_path / "net.h5")
    np.testing.assert_allclose(value(early or loaded(x)), expected, rtol=1e-5)
    assert list(loaded.get_parameters(grad_only=True)) == list(saved.get_parameters(grad_only=True))


def test_a_failed_load_changes_nothing(tmp_path):
    x, saved, wider = random_input(4, 3), Net(), Net(width=5)
    saved(x)
    saved.save_parameters(tmp_path / "net.h5")
    y = wider(x)
    before = value(y)
    with pytest.raises(ValueError, match=r"net\.h5.*@second/affine/W"):
        wider.load_parameters(tmp_path / "net.h5")
    np.testing.assert_allclose(value(y), before, rtol=1e-5)

    block = DenseBlock()
    with pytest.raises(ValueError, match=r"net\.h5.*submodule 'first'"):
        block.load_parameters(tmp_path / "net.h5")
    assert not block.get_parameters()
    block.load_parameters(tmp_path / "net.h5", raise_if_missing=False)
    assert list(block.get_parameters()) == ["affine/W"]


def test_sequential_names_and_chains_its_modules():
    model = nn.Sequential(DenseBlock(4), ("middle", DenseBlock(5)), DenseBlock(6), last=DenseBlock(7))
    assert list(model.submodules) == ["dense_block_0", "middle", "dense_block_2", "last"]
    assert model(random_input(2, 3)).shape == (2, 7)
    assert model.get_parameters()["@last/affine/W"].shape == (6, 7)
    with pytest.raises(TypeError, match="layer 1 must be a Module, got function"):
        nn.Sequential(DenseBlock(), F.relu)
    with pytest.raises(ValueError, match="'a', which is taken"):
        nn.Sequential(("a", DenseBlock()), a=DenseBlock())


def test_residual_unit():
    unit = ResUnit(8, stride=2)
    assert unit(random_input(1, 4, 6, 6)).shape == (1, 8, 3, 3)
    assert unit.get_parameters()["@conv2/conv/W"].shape == (2, 2, 3, 3)


LAYERS = {
    "affine": (lambda: PFC.Linear(100, 3), lambda x: PF.affine(x, 3)),
    "convolution": (
        lambda: PFC.Conv2d(4, 6, (3, 3), (1, 1), (2, 2), group=2),
        lambda x: PF.convolution(x, 6, (3, 3), (1, 1), (2, 2), group=2),
    ),
    "deconvolution": (
        lambda: PFC.Deconv2d(4, 6, (3, 3), group=2),
        lambda x: PF.deconvolution(x, 6, (3, 3), group=2),
    ),
    "normalization": (lambda: PFC.BatchNorm2d(4), PF.batch_normalization),
    "normalization-by-running-statistics": (
        lambda: PFC.BatchNorm2d(4, batch_stat=False),
        lambda x: PF.batch_normalization(x, batch_stat=False),
    ),
    "embed": (lambda: PFC.Embed(9, 3), lambda x: PF.embed(x, 9, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_class_equals_its_function(name):
    make, function = LAYERS[name]
    x = nn.Variable.from_numpy_array(np.random.RandomState(0).randint(9, size=(2, 4, 5, 5)))
    nn.seed(1)
    y = make()(x)
    assert not nn.get_parameters(grad_only=False)
    nn.seed(1)
    np.testing.assert_allclose(value(y), value(function(x)), rtol=1e-5)


def test_a_model_of_layer_classes_saves_and_loads(tmp_path):
    class Model(PFC.Module):
        def __init__(self, scale):
            self.scale = nn.Variable.from_numpy_array([scale], need_grad=True)
            self.layer = PFC.Affine(3, 2)
            self.frozen = PFC.Affine(2, 2, fix_parameters=True)

    saved, loaded = Model(2.0), Model(3.0)
    assert list(saved.get_parameters()) == ["/scale", "layer/W", "layer/b"]
    saved.save_parameters(tmp_path / "model.h5")
    loaded.load_parameters(tmp_path / "model.h5")
    for name, parameter in saved.get_parameters(grad_only=False).items():
        np.testing.assert_array_equal(loaded.get_parameters(grad_only=False)[name].d, parameter.d)
    with pytest.raises(ValueError, match=r"model\.h5.*Affine has no 'scale'"):
        saved.layer.load_parameters(tmp_path / "model.h5")


def test_the_framework_fits_a_line():
    class Line(Data):
        def __data_iterator__(self, data_source):
            return data_iterator_simple(lambda i: ([i / 4], [3 * i / 4]), 4, 4, with_file_cache=False)

    evaluated = []

    class Fit(Worker):
        def _loss_init(self):
            self.x, self.t = nn.Variable((4, 1)), nn.Variable((4, 1))
            self._loss = F.mean(F.squared_error(PF.affine(self.x, 1, with_bias=False), self.t))

        def _solver_init(self):
            self._solver = S.Sgd(1.0)
            self._solver.set_parameters(nn.get_parameters())

        def _train_data_feeder(self, i, e, ag):
            self.x.d, self.t.d = self._data.next()

        def _eval_graph_forward(self, e, vi):
            evaluated.append(e)

    Trainer(Fit(Line(), max_epoch=2, iter_per_epoch=15)).train()
    assert nn.get_parameters()["affine/W"].d.item() == pytest.approx(3, abs=1e-3)
    assert evaluated == [0, 1, 2]


def test_an_update_accumulates_batches_before_it_exchanges_gradients():
    calls = []

    def hook(name):
        return lambda *position: calls.append((name, *position))

    hooks = hook("feed"), hook("zero"), hook("update")
    Updater(*hooks, comm_all_reduce=hook("reduce"), accum_grad=2, comm=object(), grads=[1]).update(5, 6)
    assert calls == [("zero", 5, 6), ("feed", 5, 6, 0), ("feed", 5, 6, 1), ("reduce", 5, 6), ("update", 5, 6)]
