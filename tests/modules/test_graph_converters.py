"""Each converted graph must compute what the old one does, and leave the old one as it was."""

import numpy as np
import pytest

import nbla as nn
import nbla.experimental.graph_converters as GC
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla.parameters.graph_names import functions_of
from nbla.utils import qnn
from nbla.utils.nnp_graph import NnpLoader

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def image(shape=(2, 4, 6, 6), **flags):
    return nn.Variable.from_numpy_array(np.random.RandomState(0).randn(*shape).astype(np.float32), **flags)


def randomize(seed=1):
    rng = np.random.RandomState(seed)
    for name, parameter in nn.get_parameters(grad_only=False).items():
        low = 0.5 if name.endswith(("var", "gamma")) else -0.5
        parameter.d = rng.uniform(low, low + 1, parameter.shape).astype(np.float32)


def value(y):
    y.forward()
    return y.d.copy()


def kinds(y):
    return [f.name for f in functions_of(y)]


def convert(y, *modifiers):
    return GC.GraphConverter(list(modifiers)).convert(y)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def equivalent(y, *modifiers):
    """The converted graph, checked against ``y`` with random parameters."""
    randomize()
    expected = value(y)
    z = convert(y, *modifiers)
    assert_close(value(z), expected)
    assert_close(value(y), expected)
    return z


def norm(x, name="n", axis=1, batch_stat=False, **options):
    return PF.batch_normalization(x, [axis], batch_stat=batch_stat, name=name, **options)


def resnet(x, batch_stat=False, last=False):
    def unit(h, name):
        h = PF.convolution(h, 6, (3, 3), (1, 1), with_bias=False, channel_last=last, name=name)
        return norm(h, name, 3 if last else 1, batch_stat)

    h = F.relu(unit(x, "a"))
    h = F.relu(unit(h, "b") + h)
    h = F.concatenate(h, h * 2, axis=3 if last else 1)
    return PF.affine(F.max_pooling(h, (2, 3), channel_last=last), 5)


# Each gives the channel axis of its input and output, and the layer.
LINEAR = {
    "convolution": (1, lambda x: PF.convolution(x, 6, (3, 2), stride=(2, 1))),
    "grouped": (1, lambda x: PF.convolution(x, 6, (3, 3), group=2, with_bias=False)),
    "channel-last": (3, lambda x: PF.convolution(x, 9, (3, 3), group=3, channel_last=True)),
    "two-batch-axes": (2, lambda x: PF.convolution(x, 5, (3,), base_axis=2)),
    "depthwise": (1, lambda x: PF.depthwise_convolution(x, (3, 3), multiplier=2)),
    "affine": (1, lambda x: PF.affine(x, 5, with_bias=False)),
    "affine-to-image": (1, lambda x: PF.affine(x, (3, 2, 2))),
    "affine-per-row": (3, lambda x: PF.affine(x, 5, base_axis=3)),
}
NOT_UNIFORM = {
    "padded": (1, lambda x: PF.convolution(x, 6, (3, 3), pad=(1, 1))),
    "deconvolution": (1, lambda x: PF.deconvolution(x, 6, (3, 3), group=2)),
    "deconvolution-last": (3, lambda x: PF.deconvolution(x, 9, (3, 3), group=3, channel_last=True)),
    "depthwise-deconvolution": (1, lambda x: PF.depthwise_deconvolution(x, (3, 3), divisor=2)),
}
LAYERS = LINEAR | NOT_UNIFORM


@pytest.mark.parametrize("name", LAYERS)
def test_folding(name):
    axis, layer = LAYERS[name]
    assert (
        len(kinds(equivalent(norm(layer(image()), axis=axis), GC.BatchNormalizationFoldingModifier()))) == 1
    )


@pytest.mark.parametrize("name", LAYERS)
def test_folding_forwards_only_where_it_is_exact(name):
    axis, layer = LAYERS[name]
    z = equivalent(layer(norm(image(), axis=axis)), GC.BatchNormalizationFoldingModifier(opposite=True))
    assert ("BatchNormalization" in kinds(z)) == (name in NOT_UNIFORM)


@pytest.mark.parametrize("name", LAYERS)
def test_adding_a_bias(name):
    assert len(equivalent(LAYERS[name][1](image()), GC.AddBiasModifier()).parent.inputs) == 3


def test_an_added_bias_is_not_that_of_another_use():
    x = image()
    equivalent(PF.affine(x, 3, with_bias=False) * PF.affine(x, 3), GC.AddBiasModifier())
    assert nn.get_parameters()["affine/b"].d.any()


def read_twice(x):
    h = PF.convolution(x, 3, (1, 1))
    return norm(h) + h


UNFOLDABLE = {
    "read-twice": read_twice,
    "other-axis": lambda x: norm(PF.convolution(x, 3, (1, 1)), axis=2),
    "computed-weight": lambda x: norm(PF.convolution(x, 3, (1, 1), apply_w=F.tanh)),
}


@pytest.mark.parametrize("name", UNFOLDABLE)
def test_what_cannot_be_folded_stays(name):
    assert "BatchNormalization" in kinds(
        equivalent(UNFOLDABLE[name](image()), GC.BatchNormalizationFoldingModifier())
    )


@pytest.mark.parametrize(
    "modifier", [GC.BatchNormalizationFoldingModifier, GC.BatchNormalizationSelfFoldingModifier]
)
def test_folding_a_shared_weight_and_folding_again_after_training(modifier):
    x = image()
    y = norm(PF.affine(x, 3), "a", no_bias=True) * norm(PF.affine(x, 3), "b", no_scale=True)
    first = equivalent(y, modifier())
    before = value(first)
    for name, parameter in nn.get_parameters().items():
        if name.endswith(("gamma", "beta")):
            parameter.d = parameter.d + 1
    assert "BatchNormalization" not in kinds(first)
    assert_close(value(convert(y, modifier())), value(y))
    assert_close(value(first), before)


def test_folded_parameters_have_the_names_of_nnabla():
    convert(norm(PF.convolution(image(), 3, (1, 1), name="c")), GC.BatchNormalizationFoldingModifier())
    assert {"c/conv/w-folded", "c/conv/b-folded"} <= set(nn.get_parameters())


def test_folding_a_module():
    class Net(nn.Module):
        def call(self, x):
            return resnet(x)

    net = Net()
    y = net(image())
    with nn.parameter_scope("", net.parameter_scope):
        randomize()
    assert "BatchNormalization" not in kinds(equivalent(y, GC.BatchNormalizationFoldingModifier()))


@pytest.mark.parametrize("batch_stat", [False, True])
def test_fusing_and_unfusing(batch_stat):
    y = resnet(image(), batch_stat)
    fused = equivalent(y, GC.FusedBatchNormalizationModifier())
    assert kinds(fused).count("FusedBatchNormalization") == 1
    assert sorted(kinds(equivalent(fused, GC.UnfusedBatchNormalizationModifier()))) == sorted(kinds(y))


def test_test_mode():
    x = image()
    y = F.dropout(PF.fused_batch_normalization(resnet(x, batch_stat=True)))
    randomize()
    expected = value(PF.fused_batch_normalization(resnet(x), batch_stat=False))
    with nn.auto_forward():
        z = convert(y, GC.TestModeModifier(["Dropout"]))
    assert_close(value(z), expected)


def test_test_mode_gives_the_running_statistics_as_outputs():
    _, mean, _ = norm(image(), batch_stat=True, output_stat=True)
    randomize()
    z = convert(mean * 1, GC.TestModeModifier())
    assert_close(value(z), nn.get_parameters(grad_only=False)["n/bn/mean"].d)


def branches(x, last=False):
    h = PF.prelu(PF.deconvolution(x, 6, (2, 2), (0, 0), (2, 2), group=2, channel_last=last), 3 if last else 1)
    gate = F.sigmoid(F.mean(h, (1, 2) if last else (2, 3), keepdims=True))
    h = F.pad(h * gate, (1, 0, 0, 2))
    return F.softmax(F.average_pooling(h, (2, 2), channel_last=last), 3 if last else 1)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("network", [resnet, branches])
def test_moving_the_channels(network, last):
    x = image((2, 6, 8, 4) if last else (2, 4, 6, 8))
    y = network(x, last=last)
    randomize()
    modifier = (GC.ChannelFirstModifier if last else GC.ChannelLastModifier)([x])
    z = convert(y, modifier)
    order = FIRST if last else LAST
    (moved,) = modifier.inputs_cf if last else modifier.inputs_cl
    x.d = x.d**2
    moved.d = x.d.transpose(order)
    assert_close(value(z), value(y).transpose(order) if y.ndim == 4 else value(y))
    assert {f.arguments.get("channel_last", not last) for f in functions_of(z)} == {not last}
    assert network is branches or "Transpose" not in kinds(z)


def test_new_inputs_must_have_the_moved_shape():
    with pytest.raises(ValueError, match=r"must have shapes \[\(2, 6, 6, 4\)\]"):
        GC.ChannelLastModifier([image()], [image()])


def test_identity_takes_another_batch_size():
    x, larger = image(), image((3, 4, 6, 6))
    z = convert(resnet(x), GC.IdentityModifier({x: larger}))
    assert_close(value(z), value(resnet(larger)))
    empty = nn.Variable(x.shape)
    assert_close(value(convert(x * 2, GC.IdentityModifier({x: empty}, copy_value=True))), x.d * 2)


def test_no_grad():
    y = resnet(image(need_grad=True))
    assert not equivalent(y, GC.NoGradModifier()).need_grad
    assert y.need_grad
    assert "a/conv/W" in nn.get_parameters()


def test_a_copy_keeps_stopped_gradients_and_flags():
    x = image((3,), need_grad=True)
    h = (x * 2).apply(persistent=True, name="h")
    y = h + h.get_unlinked_variable(need_grad=False) + F.relu(x * 5).apply(need_grad=False)
    z = convert(y, GC.RemoveFunctionModifier(["ReLU"]))
    assert_close(value(z), 9 * x.d)
    x.grad.zero()
    z.backward()
    assert_close(x.g, np.full(3, 2))
    copy = functions_of(z)[0].outputs[0]
    assert (copy.name, copy.persistent) == ("h", True)


def test_a_modifier_of_ones_own_over_several_outputs():
    class ReluToTanh(GC.FunctionModifier):
        def modify(self, f, inputs):
            if f.info.type_name == "ReLU":
                return F.tanh(inputs[0])

    x = image((2, 3))
    top, bottom = convert(F.split(F.relu(x)), ReluToTanh())
    assert top.parent == bottom.parent
    assert_close(value(bottom), np.tanh(x.d[1]))


def test_removing_a_function_whose_other_outputs_are_read():
    with pytest.raises(ValueError, match="reads more of its 2 outputs"):
        convert(F.split(image((2, 3)))[1], GC.RemoveFunctionModifier(["Split"]))


def test_pruning_compares_sums_of_squares():
    weight = np.array([[1, 2, 1.2, 3], [1, 0, 1.2, 4]], np.float32)
    y = PF.affine(image((1, 2)), 4, w_init=weight, b_init=np.ones(4, np.float32))
    _, pruned, bias = convert(y, GC.PruningModifier(4)).parent.inputs
    assert_close(pruned.d, weight * [0, 1, 0, 1])
    assert_close(bias.d, [0, 1, 0, 1])
    assert_close(y.parent.inputs[1].d, weight)


@pytest.mark.parametrize("name", LAYERS)
def test_pruning_zeroes_whole_output_channels(name):
    axis, layer = LAYERS[name]
    y = layer(image())
    randomize()
    channels = np.prod(y.shape[axis:]) if "affine" in name else y.shape[axis]
    threshold = (y.parent.inputs[1].d ** 2).sum() / channels
    pruned, exact = (
        value(v).reshape(np.prod(y.shape[:axis]), channels, -1)
        for v in (convert(y, GC.PruningModifier(threshold)), y)
    )
    kept = pruned.any(axis=(0, 2))
    assert 0 < kept.sum() < channels
    assert_close(pruned[:, kept], exact[:, kept])


# The records after three batches, and the reciprocal of the scale. An average starts at the first batch.
RECORDS = {
    qnn.AbsMaxRecorderCallback: ([7], 255 / 14),
    qnn.MaxMaxRecorderCallback: ([6], 255 / 12),
    qnn.MaxMvaRecorderCallback: ([4.9899], 255 / 9.9798),
    qnn.MinMaxMinMaxRecorderCallback: ([-7, 6], 255 / 14),
    qnn.MinMaxMvaRecorderCallback: ([-6.8804, 4.9899], 255 / 13.7608),
}


@pytest.mark.parametrize("callback", RECORDS)
def test_recorders(callback):
    x = nn.Variable((2,))
    y, frozen = callback()(x, name="x"), callback()(x * 100, training=False, name="x")
    for x.d in ([-7, 5], [-3, 6], [1, 3]):
        assert_close(value(y), x.d)
        frozen.forward()
    records, steps = RECORDS[callback]
    assert_close([record.d.item() for record in nn.get_parameters(grad_only=False).values()], records)
    assert_close(1 / callback.get_scale_zeropoint(x, name="x")[0].d, [steps])
    assert callback.get_scale_zeropoint(x, round_method="CEIL", name="x")[0].d == 2 ** -np.floor(
        np.log2(steps)
    )


def quantized(config):
    """A network trained up to the first quantised step."""
    x = image()
    train, test = F.dropout(resnet(x, batch_stat=True), 0.01), resnet(x)
    loss = F.mean(train**2)
    randomize()
    solver = S.Sgd(1e-3)
    solver.set_parameters(nn.get_parameters())
    config.niter_to_recording, config.niter_to_training = 1, 3
    config.recorder_activation = qnn.AbsMaxRecorderCallback
    config.pow2 = config.RoundingMethod.CEIL
    scheduler = qnn.QATScheduler(config, solver)
    scheduler(train)
    scheduler(test, training=False)

    def step():
        scheduler.step()
        loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.update()
        return loss.d.item()

    step()
    exact = value(test)
    step()
    step()
    assert scheduler.state is qnn.QNNState.RECORDING
    scheduler.step()
    return scheduler, step, x, test, exact


def test_quantisation_aware_training():
    scheduler, step, _, test, exact = quantized(qnn.QATTensorRTConfig())
    assert scheduler.solver.learning_rate() == pytest.approx(1e-4)
    # Two activations for the rectifiers, and the input and weight of the second convolution.
    assert kinds(test).count("QuantizeLinear") == 4
    assert kinds(test).count("Round") == 1
    assert 0 < np.abs(value(test) - exact).max() < 0.05 * np.abs(exact).max()
    folded = nn.get_parameters()["b/conv/w-folded"]
    before, losses = folded.d.copy(), [step() for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    assert (folded.d != before).any()
    assert np.abs(value(test)).mean() < np.abs(exact).mean() * 0.8


def test_quantising_inputs_and_outputs_of_chosen_layers():
    config = qnn.QATConfig()
    config.record_layers, config.skip_outputs_layers, config.skip_bias = ["Affine"], [], True
    config.recorder_position = config.RecorderPosition.BOTH
    test = quantized(config)[3]
    assert kinds(test).count("QuantizeLinear") == 3
    steps = value(test) / test.parent.inputs[1].d
    assert_close(steps, steps.round())


@pytest.mark.parametrize("deploy", [False, True])
def test_saving_a_quantised_network(tmp_path, deploy):
    scheduler, _, x, test, _ = quantized(qnn.QATTensorRTConfig())
    scheduler.save(tmp_path / "net.nnp", x, batch_size=2, deploy=deploy)
    network = NnpLoader(tmp_path / "net.nnp").get_network("net")
    network.inputs["x0"].d = x.d
    assert_close(value(network.outputs["y0"]), value(test))
    assert kinds(network.outputs["y0"]).count("QuantizeLinear") == (3 if deploy else 4)
    # nnabla 1.39 gives wrong numbers for wider types.
    assert {f.arguments.get("dtype", 1) for f in functions_of(network.outputs["y0"])} == {1}


def test_training_cannot_come_before_recording():
    config = qnn.QATConfig()
    config.niter_to_training = 0
    with pytest.raises(ValueError, match="recorded before training"):
        qnn.QATScheduler(config).step()


def rounded(y, runs=True, **settings):
    """Quantises every function behind ``y``, with ranges from one forward pass."""
    config = qnn.QATConfig()
    config.niter_to_training, config.pow2 = 1, config.RoundingMethod.NOTROUND
    config.skip_inputs_layers = config.skip_outputs_layers = []
    vars(config).update(settings)
    scheduler = qnn.QATScheduler(config)
    scheduler(y)
    scheduler.step()
    if runs:
        y.forward()
    scheduler.step()
    return scheduler


@pytest.mark.parametrize("zero_point", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize(("low", "high"), [(0, 3), (-10, 1), (-4, -2)])
def test_the_integers_cover_the_recorded_range(low, high, dtype, zero_point):
    x = nn.Variable.from_numpy_array(np.linspace(low, high, 1001, dtype=np.float32))
    y = x * 1
    rounded(y, dtype=dtype, zero_point=zero_point)
    span = max(high, 0) - low if zero_point else 2 * max(high, -low)
    step = span / (256 ** np.dtype(dtype).itemsize - 1)
    assert 0.4 * step < np.abs(value(y) - x.d).max() < 0.51 * step


@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_for_each_channel_keeps_the_weak_ones(name):
    axis, layer = LAYERS[name]
    y = layer(image())
    randomize()
    _, weight, *bias = y.parent.inputs
    strong = (slice(None), 0) if name.startswith(("affine", "deconvolution")) else 0
    weight.d[(..., 0) if name == "deconvolution-last" else strong] *= 1000
    exact = value(y)
    rounded(y, channel_wise=True)
    assert kinds(y).count("Round") == len(bias)
    np.testing.assert_allclose(value(y).take(-1, axis), exact.take(-1, axis), atol=0.15)


def test_channels_and_zero_points_are_saved(tmp_path):
    x = image()
    y = PF.affine(F.relu(PF.convolution(x, 3, (3, 3))), 5)
    randomize()
    nn.get_parameters()["conv/W"].d[0] = 0
    exact = value(y)
    rounded(y, channel_wise=True, zero_point=True).save(tmp_path / "net.nnp", x, batch_size=2, deploy=True)
    network = NnpLoader(tmp_path / "net.nnp").get_network("net")
    network.inputs["x0"].d = x.d
    assert_close(value(network.outputs["y0"]), value(y))
    assert np.abs(value(y) - exact).max() < 0.03 * np.abs(exact).max()


def test_a_tensor_of_zeros_is_not_rounded_to_a_guessed_scale():
    x, state = image(), nn.Variable.from_numpy_array(np.zeros((2, 4, 6, 6), np.float32))
    y = x + state
    rounded(y)
    before = value(y)
    state.d = 0.25
    assert_close(value(y), before + 0.25)


def test_quantising_without_a_record_is_refused():
    with pytest.raises(ValueError, match="no range was recorded: run a graph"):
        rounded(image() * 2, runs=False)


def test_a_zero_point_needs_a_record_of_the_minimum():
    with pytest.raises(ValueError, match="zero_point needs the least value"):
        rounded(image() * 2, zero_point=True, recorder_activation=qnn.MaxMvaRecorderCallback)
