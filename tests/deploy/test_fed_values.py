"""What a program fed to a variable that it did not list is data, and reaches no file."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import deploy
from shortcuts import noise

REFUSAL = "was fed values, but is no input"


def with_a_fed_record(n):
    x, record = nn.Variable((n, 4)), nn.Variable((n, 6))
    record.d = noise(1, 6)
    return {"x": x}, {"y": PF.affine(F.concatenate(x, record, axis=1), 2)}


@pytest.mark.parametrize("batch_size", [None, 1, 3, [1, 2]])
def test_a_fed_batch_is_refused(batch_size, tmp_path):
    with pytest.raises(ValueError, match=REFUSAL):
        deploy.save(tmp_path / "m.nbla", with_a_fed_record, batch_size)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_fed_batch_is_refused_in_a_graph_that_was_built_before(batch_size, tmp_path):
    ends = with_a_fed_record(1)
    with pytest.raises(ValueError, match=REFUSAL):
        deploy.save(tmp_path / "m.nbla", lambda n: ends, batch_size)


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_constants_that_were_assigned_are_saved(batch_size, tmp_path):
    mean, scale = noise(1, 3), noise(3)

    def build(n):
        x, row, vector, mask = (nn.Variable(shape) for shape in [(n, 3), (1, 3), (3,), (n, 3)])
        row.d, vector.d, mask.d = mean, scale, 2
        return {"x": x}, {"y": (x - row) * F.reshape(vector, (1, 3)) * mask}

    deploy.save(tmp_path / "m.nbla", build, batch_size)
    x = noise(batch_size or 5, 3)
    np.testing.assert_allclose(deploy.load(tmp_path / "m.nbla")(x), (x - mean) * scale * 2, rtol=1e-5)


def test_the_statistics_of_a_module_are_no_batch_of_one(tmp_path):
    class Normalization(nn.Module):
        def call(self, x):
            return PF.batch_normalization(x, batch_stat=False)

    module, x = Normalization(), nn.Variable((1, 3))
    module(x)
    for parameter in module.get_parameters().values():
        parameter.d = np.abs(noise(1, 3)) + 1
    y = module(x)
    deploy.save(tmp_path / "m.nbla", lambda n: ({"x": x}, {"y": y}), 1)
    x.d = noise(1, 3)
    y.forward()
    np.testing.assert_allclose(deploy.load(tmp_path / "m.nbla")(x.d), y.d, rtol=1e-5)


def test_a_recorded_graph_computes_with_a_fed_variable_but_does_not_save_it(tmp_path):
    record, values = nn.Variable((2, 3)), noise(2, 3)
    record.d = values
    with nn.graph_def.graph() as graph:
        F.add2(nn.ProtoVariable((2, 3)), record)
    y = graph(nn.Variable.from_numpy_array(values))
    y.forward()
    np.testing.assert_array_equal(y.d, 2 * values)
    with pytest.raises(ValueError, match=REFUSAL):
        graph.save(tmp_path / "m.nnp")
    assert not list(tmp_path.iterdir())
