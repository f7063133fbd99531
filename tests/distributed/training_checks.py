"""What each rank checks of training. Each also trains alone on the whole batch, which is the reference."""

import io
import time
from collections import OrderedDict
from contextlib import contextmanager

import numpy as np
import pytest
from collective_checks import gathered
from numpy.testing import assert_allclose, assert_array_equal

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nbla import _core
from nbla.distributed import buckets
from nnabla.ext_utils import get_extension_context
from nnabla.utils import communicator_util
from nnabla.utils.data_iterator import data_iterator_simple
from nnabla.utils.nnp_graph import NnpLoader
from nnabla.utils.save import save

BATCH, STEPS, IMAGE = 3, 4, (2, 6, 6)


def network(x, normalize):
    # With the kink of a ReLU, one rounding in a large image could change a gradient.
    h = F.elu(normalize(PF.convolution(x, 4, (3, 3), pad=(1, 1), with_bias=False, name="a"), "a"))
    side = normalize(PF.convolution(h, 4, (1, 1), with_bias=False, name="b"), "b")
    h = F.tanh(normalize(PF.convolution(h, 4, (3, 3), pad=(1, 1), with_bias=False, name="c"), "c") + side)
    nn.parameter.get_parameter_or_create("unused", (3,), np.ones(3, np.float32))
    return PF.affine(F.average_pooling(h, (h.shape[2] // 2,) * 2), 3, name="out")


def synchronised(comm, **options):
    return lambda x, name: PF.sync_batch_normalization(x, comm, name=name, **options)


def plain(x, name):
    return PF.batch_normalization(x, name=name)


class Trainer:
    """Momentum and weight decay, so that a parameter moves whenever the solver does not skip it."""

    def __init__(self, normalize, batch, image=IMAGE, eager=False):
        nn.seed(1)
        self.normalize, self.eager, self.scope = normalize, eager, OrderedDict()
        self.x, self.t = nn.Variable((batch, *image)), nn.Variable((batch, 3))
        self.loss = self.build()
        with nn.parameter_scope("", self.scope):
            self.trained, self.parameters = nn.get_parameters(), nn.get_parameters(grad_only=False)
        self.gradients = [parameter.grad for parameter in self.trained.values()]
        self.solver = S.Momentum(0.1, 0.9)
        self.solver.set_parameters(self.trained)

    def build(self):
        with nn.parameter_scope("", self.scope):
            return F.mean(F.squared_error(network(self.x, self.normalize), self.t))

    def forward(self, x, t, clear=True):
        self.x.d, self.t.d = x, t
        if self.eager:
            with nn.auto_forward():
                self.loss = self.build()
        else:
            self.loss.forward(clear_no_need_grad=clear)
        self.solver.zero_grad()

    def update(self):
        self.solver.weight_decay(0.1)
        self.solver.update()


def batches(comm, image=IMAGE):
    """The whole of each batch, and this rank's rows of it. The ranks' rows have different means."""
    rng, size = np.random.RandomState(0), BATCH * comm.size
    rows = slice(BATCH * comm.rank, BATCH * (comm.rank + 1))
    for _ in range(STEPS):
        x = (rng.randn(size, *image) + np.arange(size).reshape(-1, 1, 1, 1) / 4).astype(np.float32)
        t = rng.randn(size, 3).astype(np.float32)
        yield (x, t), (x[rows], t[rows])


@contextmanager
def planning(mode):
    before = nn.get_plan_mode()
    nn.set_plan_mode(mode)
    yield
    nn.set_plan_mode(before)


def assert_replicas_are_identical(comm, parameters):
    mine = np.concatenate([parameter.d.reshape(-1) for parameter in parameters.values()])
    assert {other.tobytes() for other in gathered(comm, mine)} == {mine.tobytes()}


def assert_matches_one_process(comm, trainer, image=IMAGE):
    alone = Trainer(plain, BATCH * comm.size, image)
    with planning("off"):
        for whole, _ in batches(comm, image):
            alone.forward(*whole)
            alone.loss.backward(clear_buffer=True)
            alone.update()
    for name, expected in alone.parameters.items():
        assert_allclose(trainer.parameters[name].d, expected.d, rtol=1e-4, atol=1e-5, err_msg=name)
    assert_array_equal(trainer.parameters["unused"].d, 1)
    assert_replicas_are_identical(comm, trainer.parameters)


def train(comm, overlap, eager=False, clear=True, image=IMAGE, look=lambda trainer: None):
    trainer = Trainer(synchronised(comm), BATCH, image, eager)
    callback = comm.all_reduce_callback(trainer.gradients, 20, division=True) if overlap else None
    for _, mine in batches(comm, image):
        trainer.forward(*mine, clear)
        trainer.loss.backward(clear_buffer=clear, communicator_callbacks=callback)
        if not overlap:
            comm.all_reduce(trainer.gradients, division=True)
        look(trainer)
        trainer.update()
    return trainer


def check_weights_of_one_process(comm):
    for mode in ("off", "auto", "always"):
        for overlap in (False, True):
            with planning(mode):
                assert_matches_one_process(comm, train(comm, overlap))


def check_without_clearing_and_eagerly(comm):
    assert_matches_one_process(comm, train(comm, True, clear=False))
    assert_matches_one_process(comm, train(comm, True, eager=True))


def check_one_rank_planned_and_the_others_not(comm):
    with planning("always" if comm.rank == 0 else "off"):
        assert_matches_one_process(comm, train(comm, True))


def check_rank_zero_alone_reads_values_and_gradients(comm):
    views = []

    def look(trainer):
        if comm.rank == 0:
            views.extend((parameter.d, parameter.g) for parameter in trainer.parameters.values())
            trainer.loss.visit(lambda function: function.outputs[0].persistent and function.outputs[0].d)

    for overlap in (False, True):
        assert_matches_one_process(comm, train(comm, overlap, look=look))


def check_rank_zero_alone_reads_between_the_passes(comm):
    """That makes its plan compute the deferred values again, which must not repeat an exchange."""
    trainer = Trainer(synchronised(comm), BATCH)
    convolutions = []
    trainer.loss.visit(lambda function: function.name == "Convolution" and convolutions.append(function))
    with planning("always"):
        for _, mine in batches(comm):
            trainer.forward(*mine)
            if comm.rank == 0:
                assert all(function.inputs[0].d.any() for function in convolutions)
                nn.explain(trainer.loss)
            trainer.loss.backward(clear_buffer=True)
            comm.all_reduce(trainer.gradients, division=True)
            trainer.update()
    assert_matches_one_process(comm, trainer)


def check_recomputation_on_one_rank(comm):
    image = (2, 56, 56)  # Large enough for the planner to recompute of its own accord.
    with nn.recompute(comm.rank == 1), planning("always"):
        trainer = train(comm, True, image=image)
    assert_matches_one_process(comm, trainer, image)


def check_a_memory_budget_on_one_rank(comm):
    """The budget makes its backward pass repeat parts of the forward pass, but no exchange."""

    def gradient(budget):
        rng = np.random.RandomState(comm.rank)
        h = x = nn.Variable.from_numpy_array(rng.randn(64, 16).astype(np.float32), need_grad=True)
        for layer in range(12):
            h = F.tanh(PF.sync_batch_normalization(PF.affine(h, 16, name=f"{layer}"), comm, name=f"{layer}"))
        loss = F.sum(h**2)
        if budget:
            nn.set_memory_budget(int(0.75 * _core.plan_report(loss, None, None, False)["arena_bytes"]))
        x.grad.zero()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        nn.set_memory_budget(None)
        return x.g

    with planning("always"):
        assert_array_equal(gradient(False), gradient(comm.rank == 0), strict=True)


def check_a_parameter_that_one_rank_does_not_use(comm):
    for overlap in (False, True):
        for mode in ("off", "always"):
            weights = {name: nn.Variable.from_numpy_array(np.ones(3), need_grad=True) for name in "abc"}
            loss = F.sum(weights["a"] * weights["c"]) + (F.sum(weights["b"] ** 2) if comm.rank else 0)
            solver = S.Sgd(0.25)
            solver.set_parameters(weights)
            gradients = [weight.grad for weight in weights.values()]
            with planning(mode):
                loss.forward(clear_no_need_grad=True)
                solver.zero_grad()
                loss.backward(
                    communicator_callbacks=[comm.all_reduce_callback(gradients, 1) if overlap else None]
                )
            if not overlap:
                comm.all_reduce(gradients)
            solver.update()
            assert_array_equal(weights["b"].d, 1 - 0.5 * (comm.size - 1))
            assert_replicas_are_identical(comm, weights)


class Pause(nn.function.PythonFunction):
    """The identity. Its backward pass calls a function."""

    def __init__(self, action):
        self.action = action

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        outputs[0].d = inputs[0].d

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        self.action()
        inputs[0].g += outputs[0].g


def two_layers(comm, action):
    """The last weight is large, so it is reduced in place. Its gradient is rank + 1."""
    first = nn.Variable.from_numpy_array(np.full(1, comm.rank + 1.0), need_grad=True)
    last = nn.Variable.from_numpy_array(np.ones(buckets.LARGE, np.float32), need_grad=True)
    loss = F.sum(Pause(action)(first) * last)
    loss.forward(clear_no_need_grad=True)
    first.grad.zero()
    last.grad.zero()
    return first, last, loss


def check_buckets_travel_while_the_pass_goes_on(comm):
    def wait_for_the_sum():
        deadline = time.monotonic() + 60
        while last.grad.get_data("r")[-1] != comm.size * (comm.size + 1) / 2:
            assert time.monotonic() < deadline
            time.sleep(0.002)

    for mode in ("off", "always"):
        with planning(mode):
            first, last, loss = two_layers(comm, wait_for_the_sum)
            callback = comm.all_reduce_callback([first.grad, last.grad], 1)
            loss.backward(clear_buffer=True, communicator_callbacks=callback)
        assert first.g == buckets.LARGE * comm.size


def check_a_backward_pass_that_fails_on_one_rank(comm):
    def fail():
        if comm.rank == 1:
            raise KeyError("mine")

    first, last, loss = two_layers(comm, fail)
    callback = comm.all_reduce_callback([first.grad, last.grad], 1)
    expected = (
        (KeyError, "mine") if comm.rank == 1 else (RuntimeError, "rank 1 is in a backward pass that failed")
    )
    with pytest.raises(expected[0], match=expected[1]):
        loss.backward(communicator_callbacks=callback)
    check_buckets_travel_while_the_pass_goes_on(comm)


def check_callback_options(comm):
    weights = [nn.Variable.from_numpy_array(np.ones(4), need_grad=True) for _ in range(2)]
    with nn.context_scope(get_extension_context("cpu", type_config="half")):
        loss = F.sum(weights[0] + weights[1]) * (comm.rank + 1)
    loss.forward()
    callbacks = [
        comm.all_reduce_callback(weights[0].grad, 2, scale_grad=0.5, keep_dtype=True),
        comm.all_reduce_callback(weights[1].grad, 2, division=True),
    ]
    loss.backward(communicator_callbacks=callbacks)
    total = comm.size * (comm.size + 1) / 2
    assert_array_equal(weights[0].g, np.full(4, total / 2, np.float16), strict=True)
    assert_array_equal(weights[1].g, np.full(4, total / comm.size, np.float32), strict=True)
    with pytest.raises(RuntimeError, match="rank 0 gives 1 arrays, but rank 1 gives 2"):
        gradients = [weight.grad for weight in weights[: 2 if comm.rank else 1]]
        loss.backward(communicator_callbacks=comm.all_reduce_callback(gradients, 2))


def check_normalization_of_unequal_and_offset_batches(comm):
    """Statistics, their gradients and second gradients, channels last."""
    rng = np.random.RandomState(2)
    starts = np.cumsum(np.arange(comm.size + 1))
    whole, seeds = 100 + rng.randn(starts[-1], 5, 3), rng.randn(starts[-1], 5, 3)
    rows = slice(starts[comm.rank], starts[comm.rank + 1])

    def results(part, share, **options):
        x = nn.Variable.from_numpy_array(whole[part], need_grad=True)
        gamma = nn.Variable.from_numpy_array(np.full((1, 1, 3), 1.5))
        running = [nn.Variable.from_numpy_array(np.zeros((1, 1, 3))) for _ in range(2)]
        function = F.sync_batch_normalization if options else F.batch_normalization
        y, mean, variance = function(x, None, gamma, *running, axes=[2], output_stat=True, **options)
        loss = F.sum(y * nn.Variable.from_numpy_array(seeds[part])) + F.sum(mean + variance**2) * share
        (slope,) = nn.grad(loss, x)
        penalty = F.sum(slope**2)
        (curvature,) = nn.grad(penalty, x)
        nn.forward_all([penalty, curvature])
        x.grad.zero()
        penalty.backward()
        return [y.d, slope.d, curvature.d, x.g], [mean.d, variance.d, running[0].d, running[1].d]

    of_rows, statistics = results(rows, 1 / comm.size, comm=comm)
    all_rows, expected_statistics = results(slice(None), 1)
    for result, expected in zip(of_rows, all_rows, strict=True):
        assert_allclose(result, expected[rows], rtol=1e-3, atol=1e-3)  # float32 holds the data to 1e-5.
    assert_allclose(statistics, expected_statistics, rtol=1e-4)


def check_normalization_in_half_and_on_arrays(comm):
    x = np.full((40000, 2), comm.rank, np.float32)  # The count is beyond float16.
    expected = (comm.rank - (comm.size - 1) / 2) / np.std(range(comm.size))
    for precision, kind in (("half", nn.Variable), ("float", nn.NdArray)):
        with nn.context_scope(get_extension_context("cpu", type_config=precision)), nn.auto_forward():
            y = F.sync_batch_normalization(kind.from_numpy_array(x), None, None, None, None, comm)
        assert_allclose(y.d if kind is nn.Variable else y.data, expected, atol=2e-3)


def check_normalizations_in_another_order_raise(comm):
    x = nn.Variable.from_numpy_array(np.eye(2), need_grad=True)
    branches = [F.sync_batch_normalization(x, None, None, None, None, comm) for _ in range(2)]
    nn.forward_all(branches)
    with pytest.raises(RuntimeError, match="backward of collective"):
        branches[comm.rank % 2].backward()


def check_a_saved_network_is_synchronised_again(comm):
    x = nn.Variable.from_numpy_array(np.arange(6.0).reshape(3, 2) + comm.rank)
    y = PF.sync_batch_normalization(x, comm)
    file = io.BytesIO()
    save(
        file,
        {"networks": [{"name": "n", "batch_size": 3, "outputs": {"y": y}, "names": {"x": x}}]},
        extension=".nnp",
    )
    assert communicator_util.create_communicator(extension_module="cpu").size == comm.size
    assert communicator_util.single_or_rankzero() == (comm.rank == 0)
    loaded = NnpLoader(file, extension=".nnp").get_network("n")
    loaded.inputs["x"].d = x.d
    nn.forward_all([y, loaded.outputs["y"]])
    assert_array_equal(loaded.outputs["y"].d, y.d)


def check_slices_share_each_epoch(comm):
    size = 6 * comm.size
    with data_iterator_simple(lambda i: (i,), size, 2, shuffle=True, rng=np.random.RandomState(5)) as whole:
        mine = whole.slice(None, num_of_slices=comm.size, slice_pos=comm.rank)
        epochs = [gathered(comm, [mine.next()[0] for _ in range(3)]) for _ in range(3)]
    assert all(sorted(np.ravel(epoch)) == list(range(size)) for epoch in epochs)
    assert not np.array_equal(epochs[1], epochs[2])
