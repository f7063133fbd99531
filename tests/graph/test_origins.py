"""Errors, the NaN tracer and explain name the layer and the user's line."""

import gc
import inspect
import weakref

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.graph.origins import Origins
from nbla.utils.inspection import NanInfTracer
from shortcuts import INF, ints, leaf, noise, var


class Lookup(nn.Module):
    def call(self, ids):
        return PF.embed(ids, 4, 8, name="<words>")


class Net(nn.Module):
    def __init__(self):
        self.tables = [Lookup(), Lookup()]

    def call(self, first, second):
        h = self.tables[0](first) + self.tables[1](second)
        with nn.parameter_scope("last"):
            return F.log(h)


def line_of(function, offset):
    return inspect.getsourcelines(function)[1] + offset


@pytest.mark.parametrize("mode", ["off", "always"])
def test_an_error_in_a_pass(mode):
    nn.set_plan_mode(mode)
    net = Net()
    with pytest.raises(RuntimeError, match="embed: ") as caught:
        net(ints([1]), ints([4])).forward()
    assert str(caught.value).endswith(
        f"""\n  in layer '@tables.1/<words>/embed', built in "{__file__}", line {line_of(Lookup.call, 1)}"""
        """\n    return PF.embed(ids, 4, 8, name="<words>")"""
    )


def test_a_shared_plan_names_the_graph_that_failed():
    weight = leaf(noise(4, 8))
    for _ in range(20):
        F.sum(F.embed(ints([1]), weight)).forward()
    failing = F.sum(F.embed(ints([9]), weight))
    with pytest.raises(RuntimeError, match=r"\n    failing = F\.sum"):
        failing.forward()


def test_a_shape_that_changed():
    x = var([1, 2])
    y = x + var([1, 2])
    x.reset_shape((3,), force=True)
    with pytest.raises(RuntimeError, match=r"(?s)add2: .*\n    y = x \+ var"):
        y.forward()


def test_a_graph_keeps_no_module_alive():
    net = Net()
    y = net.y = net(ints([1]), ints([4]))
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None
    with pytest.raises(RuntimeError, match="in layer '<words>/embed'"):
        y.forward()


def traced(y):
    tracer = NanInfTracer()
    with tracer.trace():
        y.forward(clear_no_need_grad=True, function_post_hook=tracer.forward_post_hook)
        y.backward(function_post_hook=tracer.backward_post_hook)


def test_the_tracer_names_the_place():
    with pytest.raises(ValueError, match=rf"has nan\n  in layer 'last', .* line {line_of(Net.call, 3)}\n"):
        traced(Net()(ints([1]), ints([2])))


def test_the_tracer_lets_a_mask_pass():
    x, allowed = leaf(noise(2, 3, 3)), var(np.tril(np.ones((2, 3, 3))))
    traced(F.scaled_dot_product_attention(x, x, x, var([0, 0, -INF]), causal=True))
    traced(F.scaled_dot_product_attention(x, x, x, allowed > 0))
    traced(F.softmax(F.bool_fill(x, 1 - allowed, -INF) / 2))
    with pytest.raises(ValueError, match=r"'Mean' .* has inf"):
        traced(F.mean(x + var([0, 0, -INF])))
    with pytest.raises(ValueError, match=r"'Softmax' .* has nan"):
        traced(F.softmax(x + var(-INF)))


def test_each_row_of_explain():
    net = Net()
    explanation = nn.explain(net(ints([1]), ints([2])))
    assert all(step.origin.file == __file__ for step in explanation.steps)
    for phase in ("forward", "backward"):
        layers = {step.origin.layer for step in explanation.steps if step.phase == phase}
        assert {"@tables.0/<words>/embed", "@tables.1/<words>/embed"} <= layers
    assert f"test_origins.py:{line_of(Lookup.call, 1)}" in str(explanation).splitlines()[1]
    page = explanation._repr_html_()
    assert "&lt;words&gt;" in page and "<words>" not in page and "data:image/png" in page


def test_explain_says_why_there_is_no_plan():
    with pytest.raises(
        RuntimeError, match=r"(?s)nonzero: .* shape of a result depends on values.*F\.nonzero"
    ):
        nn.explain(F.nonzero(var([1, 0])) * 2)
    part = nn.Variable((1,)).apply(data=var([1, 2]).data.narrow(0, 0, 1))
    with pytest.raises(RuntimeError, match="narrowed part of another"):
        nn.explain(part * 2)
    nn.set_plan_mode("off")
    assert "not planned when it runs, because the plan mode is 'off'" in str(nn.explain(var([1]) * 2))


def test_a_notebook_draws_a_graph_until_it_has_values(monkeypatch):
    graphviz = pytest.importorskip("graphviz")
    monkeypatch.setattr("shutil.which", lambda program: program)
    monkeypatch.setattr(graphviz.Digraph, "pipe", lambda graph, encoding: f"{graph.format} {graph.source}")
    y = F.relu(var([1]))
    assert y._repr_svg_().startswith("svg digraph") and "ReLU" in y._repr_svg_()
    y.forward()
    assert y._repr_svg_() is None and nn.Variable((1,))._repr_svg_() is None


def test_nodes_from_one_line_have_tags_of_their_own():
    first, second = (F.relu(nn.Variable((1,))).parent for _ in range(2))
    first.tags["seen"] = True
    assert (first.tags, second.tags) == ({"seen": True}, {})
    assert first._origin == second._origin


@pytest.mark.parametrize("file", ["m.py", "/ü" * 200 + ".py", "/モデル" * 100 + ".py", "/m" * 200 + ".py"])
def test_the_users_file_may_have_any_name(file):
    names = {"PF": PF, "x": nn.Variable((1, 2))}
    exec(compile("\n\ny = PF.affine(x, 3)", file, "exec"), names)
    assert Origins().of(names["y"].parent) == ("affine", file, 3)
