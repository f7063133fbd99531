"""Networks that are recorded from placeholders, or made from variables."""

import copy
import functools
import io
import tempfile

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from model_files import classifier, contents, run_file
from nbla.utils.nnp_graph import NnpNetwork
from nbla.utils.save import save
from shortcuts import noise, same, value, var


class Layer(nn.Module):
    def call(self, x):
        return F.tanh(PF.affine(x, 3))


class Residual(nn.Module):
    def __init__(self):
        self.first, self.second = Layer(), Layer()

    def call(self, x):
        h = self.first(x)
        return h + self.second(h)


def test_a_module_is_recorded_saved_and_loaded():
    model = Residual()
    with nn.graph_def.graph() as g:
        model(nn.ProtoVariable((2, 4)))
    assert g.get_parameters() == model.get_parameters()
    g.save("m.nnp")
    x = var(noise(5, 4))
    loaded = nn.graph_def.load("m.nnp")
    same(value(g(x)), value(model(x)))
    same(value(loaded(x)), value(model(x)))
    assert loaded(batch_size=7).shape == (7, 3) and not nn.get_parameters()
    other = Residual()
    other(x)
    other.load_parameters("m.nnp")
    same(value(other(x)), value(model(x)))


def test_modules_side_by_side_keep_their_own_parameters():
    a, b = Layer(), Layer()
    with nn.graph_def.graph(name="pair") as g:
        x = nn.ProtoVariable((2, 4))
        a(x) - b(x)
    nn.graph_def.save("m.nntxt", [g["pair"]], include_parameters=True)
    x = var(noise(2, 4))
    same(value(nn.graph_def.load("m.nntxt")(x)), value(a(x) - b(x)))


def test_placeholders_take_operators_constants_and_names():
    with nn.graph_def.graph() as g:
        a, b = nn.ProtoVariable((2, 3), name="a"), nn.ProtoVariable((2, 3), name="b")
        total, _ = -a[:, ::-1] / 2 + b * var(np.ones((2, 3))), b**2
    assert isinstance(total, nn.ProtoVariable) and list(total.proto.shape.dim) == [2, 3]
    assert g.default_graph().inputs == ["a", "b"]
    first, second = g(b=var(noise(2, 3, seed=1)), a=var(noise(2, 3)))
    same(value(first), -noise(2, 3)[:, ::-1] / 2 + noise(2, 3, seed=1))
    same(value(second), noise(2, 3, seed=1) ** 2)
    with pytest.raises(ValueError, match=r"takes the inputs \['a', 'b'\], got 1"):
        g(var(noise(2, 3)))


def test_the_default_graph():
    nn.graph_def.reset_default_graph()
    y = F.relu(nn.ProtoVariable((1, 2)))
    F.exp(nn.ProtoVariable((1, 3)))
    with nn.graph_def.graph_name("second"):
        F.tanh(nn.ProtoVariable((1, 2)))
    assert list(nn.graph_def.get_default_graph().networks) == ["model", "second"]
    assert [f.type for f in nn.graph_def.get_default_graph("second").forward_sequence()] == ["Tanh"]
    assert [f.type for f in nn.graph_def.get_default_graph_by_variable(y).forward_sequence()] == ["ReLU"]
    nn.graph_def.reset_default_graph()
    assert "model" not in nn.graph_def.get_default_graph()


def test_a_graph_from_variables_with_an_executor():
    x = var(noise(2, 1, 4, 4))
    y = classifier(x)
    g = nn.graph_def.create_graph_from_variable("net", y, names={"x": x, "y": y})
    g.save("m.nnp", executors=[{"name": "run", "network": "net", "data": ["x"], "output": ["y"]}])
    same(run_file("m.nnp", x=x.d), value(y))
    assert list(nn.graph_def.load("m.nnp").executors) == ["run"]


def test_a_loaded_network_can_be_edited_and_saved_again():
    x = nn.Variable((2, 3))
    save("m.nnp", contents(PF.affine(x * 2, 1), x=x))
    g = nn.graph_def.load("m.nnp")
    g["net"].functions["@net/MulScalar"].args["val"] = 5
    g.set_parameter("affine/W", var(np.ones((3, 1))))
    g.save("edited.nnp")
    same(run_file("edited.nnp", 4, x=np.ones((4, 3))), np.full((4, 1), 15))
    assert value(g["net"]["@net/MulScalar"](var(2))) == 10


def recorded():
    with nn.graph_def.graph(name="net") as g:
        x = nn.ProtoVariable((2, 4), name="x")
        hidden = PF.affine(x, 3)
        y = F.tanh(hidden)
    return g, x, hidden, y


def test_a_network_is_an_attribute_of_its_graph():
    g = recorded()[0]
    assert g.net is g["net"] is copy.copy(g).net
    with pytest.raises(AttributeError, match=r"'other', and its networks are \['net'\]"):
        _ = g.other


def test_declarations_and_placeholders_lead_to_the_graph_that_was_last_built():
    g, x, hidden, y = recorded()
    affine = g.net[g.net[hidden.name].parent]
    assert affine.function_instance is g.net["x"].variable_instance is y.variable_instance is None
    for given in (var(noise(5, 4)), var(noise(1, 4))):
        result = g(given)
        assert (x.variable_instance, y.variable_instance) == (given, result)
        assert affine.function_instance.inputs[0] == given == g.net["x"].variable_instance
        assert affine.function_instance.outputs == [hidden.variable_instance] == result.parent.inputs


def test_a_call_takes_the_mode_and_raises_if_the_network_has_another():
    g, x = recorded()[0], var(noise(2, 4))
    same(value(g(x, training=False)), value(g(x, training=True)))
    with nn.graph_def.graph() as noisy:
        F.dropout(nn.ProtoVariable((2, 4)))
    with pytest.raises(ValueError, match="Dropout' was recorded for training"):
        noisy(x, training=False)


def test_executors_name_variables_in_dictionaries():
    g, x, hidden, y = recorded()
    executors = [
        {"name": "a", "network": "net", "data": {"image": x}, "output": {"score": y, "features": hidden}},
        {"name": "b", "network": "net", "data": ["x"], "output": {"result": g.net[y.name]}},
    ]
    g.save("m.nnp", executors=executors)
    assert g.net.inputs == ["x"]
    loaded, given = nn.graph_def.load("m.nnp"), var(noise(2, 4))
    same(value(loaded(image=given)), value(g(given)))
    columns = [
        [(v.variable_name, v.data_name) for v in (*executor.data_variable, *executor.output_variable)]
        for executor in loaded.executors.values()
    ]
    assert columns == [
        [("image", "image"), ("score", "score"), ("features", "features")],
        [("image", "x"), ("score", "result")],
    ]
    with pytest.raises(ValueError, match="would be named 'x'"):
        g.save("m.nnp", executors=[{"name": "a", "network": "net", "output": {"x": y}}])
    with pytest.raises(ValueError, match="was not recorded from"):
        g.save("m.nnp", executors=[{"name": "a", "network": "net", "output": {"y": recorded()[3]}}])


@pytest.mark.parametrize("opened", [io.StringIO, functools.partial(tempfile.NamedTemporaryFile, "w+")])
def test_text_goes_to_and_from_a_file_object_in_text_mode(opened):
    g, x = recorded()[0], var(noise(2, 4))
    with opened() as file:
        with pytest.raises(TypeError, match="text mode, but the format is binary"):
            nn.graph_def.save(file, g, extension=".nnp")
        nn.graph_def.save(file, g, include_parameters=True, extension=".nntxt")
        same(value(nn.graph_def.load(file, extension=".nntxt")(x)), value(g(x)))


def test_a_graph_from_a_message_takes_its_values_or_draws_them():
    g, x = recorded()[0], var(noise(2, 4))
    message = g.as_proto(include_parameter=True)
    same(value(nn.graph_def.ProtoGraph.from_proto(message)(x)), value(g(x)))
    assert len(message.parameter) == 2
    message.ClearField("parameter")
    for declared in message.network[0].variable:
        declared.initializer.type, declared.initializer.multiplier = "Normal", 1
    drawn = nn.graph_def.ProtoGraph.from_proto(message, batch_size=5, rng=np.random.RandomState(1))
    variables = NnpNetwork(drawn["net"], None, None).variables
    assert variables["x"].shape == (5, 4) and list(variables)[-2:] == ["affine/W", "affine/b"]
    same(variables["affine/W"].d, np.random.RandomState(1).randn(4, 3))
