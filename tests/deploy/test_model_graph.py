"""Python's view of a model graph."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import deploy
from nbla.graph import model_graph
from nbla.graph.model_graph import ModelGraph
from shortcuts import noise, same, value, var

FLOAT32 = np.dtype(np.float32)


def compiled(folder, function):
    def build(rows):
        x = nn.Variable((rows, 6))
        return {"x": x}, {"y": function(x)}

    deploy.save(folder / "m.nbla", build)
    return deploy.load(folder / "m.nbla")


def test_nodes_terms_types_and_arrays(tmp_path):
    weight, steps = noise(3, 4), np.arange(4, dtype=np.float32)
    model = compiled(tmp_path, lambda x: F.affine(F.reshape(x, (2 * x.shape[0], 3)), var(weight), var(steps)))
    graph = ModelGraph(model._session)
    assert (graph.inputs, graph.outputs) == ({"x": (FLOAT32, ("rows", 6))}, ["y"])
    [variant] = graph.variants
    assert [node.op for node in variant.nodes] == ["@Input", "Reshape", "@Array", "@Ramp", "Affine"]
    assert [place[:2] for place in variant.nodes[1].sized] == [("shape", 0)]
    same(graph.constant(variant.nodes[2]), weight)
    same(graph.constant(variant.nodes[3]), steps)
    fixed = graph.at_sizes(0, [5])
    assert fixed.nodes[1].arguments["shape"] == [10, 3]
    assert (fixed.results, fixed.types[-1]) == ([(4, 0)], [((10, 4), FLOAT32)])


def test_sizes_that_a_variant_does_not_take(tmp_path):
    graph = ModelGraph(compiled(tmp_path, lambda x: x[3])._session)
    with pytest.raises(RuntimeError, match="needs rows"):
        graph.at_sizes(0, [2])
    with pytest.raises(RuntimeError, match="has 1 free sizes, got 2"):
        graph.at_sizes(0, [7, 7])


def test_a_composite_expands_and_a_kernel_does_not():
    types = [((2, 3, 4), FLOAT32), ((12, 5), FLOAT32), None]
    graph = model_graph.expansion("Affine", {"base_axis": 1}, types)
    assert [node.op for node in graph.nodes] == ["@Input", "@Input", "Reshape", "MatMul"]
    assert model_graph.expansion("Softmax", {"axis": 1}, types[:1]) is None


def test_the_forward_pass_of_vat_noise_is_compiled(tmp_path):
    def noisy(x):
        return F.vat_noise(x, F.constant(0, x.shape), eps=3)

    x = noise(5, 6)
    same(compiled(tmp_path, noisy)(x), value(noisy(var(x))))
