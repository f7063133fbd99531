"""Monitors, their plots, graph pictures, TensorBoard logs, profilers and tracers."""

import csv
import io
import os
import shutil
import struct
from itertools import count

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla import monitor
from nbla.experimental.tb_graph_writer import TBGraphWriter
from nbla.experimental.viewers import SimpleGraph
from nbla.utils.function_profile import profile
from nbla.utils.image_utils import imread
from nbla.utils.inspection import NanInfTracer, TimeProfiler, pprint
from nbla.utils.nnp_graph import NnpLoader
from nbla.utils.profiler import GraphProfiler, GraphProfilerCsvWriter
from nbla.utils.save import save

INDICES = (0, 1, 2, 3, 4, 5, 10, 11, 13)
BATCH = np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2) - 5


def network(scope="layer"):
    x = nn.Variable.from_numpy_array(np.arange(6, dtype=np.float32).reshape(2, 3))
    with nn.parameter_scope(scope):
        return F.relu(PF.affine(x, 4))


def test_a_series_has_the_lines_of_nnabla(tmp_path):
    series = monitor.MonitorSeries("My loss", monitor.Monitor(tmp_path / "new"), interval=3)
    loss = nn.Variable(())
    for index in INDICES:
        loss.d = np.array(index / 7, np.float32)
        series.add(index, loss.d)  # A live view, which the next step overwrites.
    text = (tmp_path / "new" / "My-loss.series.txt").read_text()
    assert text == "2 0.142857\n5 0.571429\n10 1.42857\n13 1.71429\n"


def test_a_timer_and_its_plot(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(monitor.time, "perf_counter", count(0.0, 30.0).__next__)
        timer = monitor.MonitorTimeElapsed("time", monitor.Monitor(tmp_path), interval=5)
        for index in INDICES:
            timer.add(index)
    assert (tmp_path / "time.timer.txt").read_text() == "4 30.0 5 30.0\n10 30.0 6 60.0\n"

    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    (tmp_path / "one.series.txt").write_text("3 0.5\n")
    monitor.plot_time_elapsed(tmp_path / "time.timer.txt", elapsed=True, unit="m")
    monitor.plot_series(tmp_path / "one.series.txt", {"label": "loss"})
    assert [line.get_xydata().tolist() for line in pyplot.gca().lines] == [[[4, 0.5], [10, 1]], [[3, 0.5]]]
    pyplot.close()
    with pytest.raises(ValueError, match=r"timer\.txt': line 1 must hold 2 numbers"):
        monitor.plot_series(tmp_path / "time.timer.txt")


def test_images_and_tiles_have_the_names_and_pixels_of_nnabla(tmp_path):
    images = monitor.MonitorImage("My images", monitor.Monitor(tmp_path), interval=6, num_images=2)
    tiles = monitor.MonitorImageTile("tiles", monitor.Monitor(tmp_path), interval=6)
    for index in INDICES:
        images.add(index, BATCH[:, :1])
        tiles.add(index, nn.Variable.from_numpy_array(BATCH))
    assert sorted(os.listdir(tmp_path / "tiles")) == ["000000.png", "000005.png", "000011.png"]
    assert imread(tmp_path / "My-images" / "000005-001.png").tolist() == [[185, 208], [231, 255]]
    sheet = imread(tmp_path / "tiles" / "000005.png")
    assert sheet.shape == (6, 6, 3)
    assert sheet[0, :4].tolist() == [[0, 44, 255], [11, 55, 255], [0, 0, 0], [88, 133, 255]]


@pytest.mark.parametrize(("row", "pixels"), [([3, 3, 3], [0, 0, 0]), ([np.nan, 1, 2], [0, 0, 255])])
def test_a_flat_or_broken_image_does_not_end_training(tmp_path, row, pixels):
    monitor.MonitorImage("a", monitor.Monitor(tmp_path)).add(0, np.reshape(row, (1, 1, 1, 3)))
    assert imread(tmp_path / "a" / "000000-000.png").tolist() == [pixels]


def test_images_beyond_the_range_are_refused(tmp_path):
    images = monitor.MonitorImage("a", monitor.Monitor(tmp_path), normalize_method=lambda x: x)
    images.add(0, np.reshape([-1e-7, 1 + 1e-7], (1, 1, 1, 2)))
    assert imread(tmp_path / "a" / "000000-000.png").tolist() == [[0, 255]]
    with pytest.raises(ValueError, match=r"values in \[0, 1\], got \[0, 200\]"):
        images.add(0, np.reshape([0.0, 200], (1, 1, 1, 2)))


def test_a_picture_has_every_node_and_names_stay_text(tmp_path):
    pytest.importorskip("graphviz")
    y = network()
    y.name = '<b>"\\N\\'
    viewer = SimpleGraph("svg", verbose=True, fname_color_map={"ReLU": "red"})
    source = viewer.create_graphviz_digraph(y).source
    assert source.count("->") == 6
    for text in (r"Affine\nbase_axis=1", r"layer/affine/W\n(3, 4)", "fillcolor=red", r'"<b>\"\\N\\\n(2, 4)"'):
        assert text in source
    if not shutil.which("dot"):
        pytest.skip("rendering needs Graphviz's program dot")
    viewer.save(y, tmp_path / "graph", cleanup=True)
    assert "&lt;b&gt;&quot;\\N\\<" in (tmp_path / "graph.svg").read_text()


def test_a_tensorboard_log_holds_the_graph_and_scalars(tmp_path):
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    graph_pb2 = pytest.importorskip("tensorboardX.proto.graph_pb2")
    with TBGraphWriter(tmp_path) as writer:
        writer.from_variable(F.relu(network()), "y")
        writer.add_scalar("loss", 0.5, 7)
    (log,) = tmp_path.iterdir()
    stream, events = io.BytesIO(log.read_bytes()), []
    while header := stream.read(12):  # A length and a checksum, then the event and another checksum.
        events.append(event_pb2.Event.FromString(stream.read(struct.unpack("<QI", header)[0] + 4)[:-4]))
    nodes = graph_pb2.GraphDef.FromString(events[-2].graph_def).node
    assert {node.name: list(node.input) for node in nodes if node.input} == {
        "layer/affine/Affine": ["input", "layer/affine/W", "layer/affine/b"],
        "ReLU": ["layer/affine/Affine"],
        "ReLU_1": ["ReLU"],
        "y": ["ReLU_1"],
    }
    assert (events[-1].step, events[-1].summary.value[0].simple_value) == (7, 0.5)


def test_the_graph_profiler_reports_each_function_and_changes_no_weight():
    y = F.sum(PF.batch_normalization(network("=layer")) ** 3)
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    before = {name: x.d.copy() for name, x in nn.get_parameters(grad_only=False).items()}
    profiler = GraphProfiler(y, 0, "cpu", solver, n_run=3, max_measure_execution_time=600)
    profiler.run()
    np.testing.assert_equal({name: x.d for name, x in nn.get_parameters(grad_only=False).items()}, before)
    for state in solver.get_states().values():
        assert state.t == 0
        assert not state.pstate["mean"].d.any()

    text = io.StringIO()
    GraphProfilerCsvWriter(profiler, text).write()
    rows = list(csv.reader(text.getvalue().splitlines()))
    assert rows[7][:4] == ["'=layer/affine", "Affine", "[(2, 3), (3, 4), (4,)]", "base_axis: 1"]
    assert min(map(float, rows[7][4:6])) > 0
    assert rows[7][6:] == ["3", "3"]
    assert rows[-1] == ["training_n_run", "3"]


def test_a_module_can_be_saved_after_its_weights_were_put_back(tmp_path):
    class Layer(nn.Module):
        def call(self, x):
            return PF.affine(x, 3)

    x = nn.Variable.from_numpy_array(np.ones((4, 5), np.float32))
    y = Layer()(x)
    GraphProfiler(y, 0, "cpu", n_run=1).run()
    y.forward()
    save(
        tmp_path / "layer.nnp",
        {"networks": [{"name": "net", "batch_size": 4, "names": {"x": x}, "outputs": {"y": y}}]},
    )
    network = NnpLoader(str(tmp_path / "layer.nnp")).get_network("net")
    network.inputs["x"].d = 1
    network.outputs["y"].forward()
    np.testing.assert_allclose(network.outputs["y"].d, y.d, rtol=1e-6)


def test_a_subclass_of_the_graph_profiler_measures_in_its_own_way():
    class Once(GraphProfiler):
        def _measure_execution_time(self, execution):
            execution()
            self.ext_module.synchronize(device_id=self.device_id)
            return "7", 1

    profiler = Once(network(), 0, "cpu", n_run=1)
    profiler.time_profiling_forward()
    assert list(profiler.result) == ["forward"]
    assert list(profiler.name2val.values()) == ["layer/affine/W", "layer/affine/b"]
    profiler.run()
    assert (profiler.result["forward_all"], profiler.result["n_run_forward_all"]) == ("7", 1)


def test_the_time_profiler_keeps_scopes_and_functions_apart(tmp_path):
    y, profiler = network(), TimeProfiler("cpu", 0)
    hooks = {"function_pre_hook": profiler.pre_hook, "function_post_hook": profiler.post_hook}
    for _ in range(3):
        with profiler.scope("step"):
            y.forward(**hooks)
            with profiler.scope("backward"):
                y.backward(**hooks)
    means = profiler.average()
    assert [f.name for f in means["step/backward"]] == ["ReLU", "Affine"]
    assert means["summary"]["step"]["time"] > means["summary"]["step/backward"]["time"] > 0
    profiler.to_csv(tmp_path)
    rows = list(csv.DictReader((tmp_path / "profile_detail.csv").read_text().splitlines()))
    assert [(row["scope"], row["num_step"]) for row in rows] == [("Affine_0", "2"), ("ReLU_0", "2")]


def test_the_tracer_names_the_first_function_at_fault():
    x = nn.Variable.from_numpy_array(np.zeros(2, np.float32), need_grad=True)
    x.grad.zero()
    tracer = NanInfTracer()
    with pytest.raises(ValueError, match=r"output 0 of the function 'Log' .* has inf"), tracer.trace():
        (F.log(F.relu(x)) * 0).forward(function_post_hook=tracer.forward_post_hook)
    root = (x + 0) ** 0.5
    with tracer.trace():
        root.forward(function_post_hook=tracer.forward_post_hook)
    with pytest.raises(ValueError, match="gradient of input 0 of the function 'PowScalar'"), tracer.trace():
        root.backward(clear_buffer=True, function_post_hook=tracer.backward_post_hook)
    only_nan = NanInfTracer(trace_inf=False)
    with pytest.raises(ValueError, match=r"'MulScalar' .* has nan"), only_nan.trace():
        (F.log(x) * 0).forward(function_post_hook=only_nan.forward_post_hook)


def test_pprint(capsys):
    y = network()
    assert pprint(y) is None
    assert capsys.readouterr().out.startswith(
        "layer/affine/Affine(Affine)\n\tDepth = 1\n"
        "\tArgs: ['base_axis=1']\n\tInputs: [(2, 3), (3, 4), (4,)]\n"
    )
    printer = pprint(y, forward=True, backward=True, summary=True, hidden=True, printer=True)
    assert capsys.readouterr().out == ""
    assert printer.functions[0]["Input Data"]["Med"][0] == 2.5
    assert printer.functions[1]["Output Data"]["Max"] == [y.d.max()]


def test_a_python_function_is_profiled_on_condition(capsys):
    @profile(condition=lambda n: n > 0, print_freq=2)
    def countdown(n):
        return countdown(n - 1) + 1 if n else 0

    assert (countdown(0), countdown(3), capsys.readouterr().out) == (0, 3, "")
    countdown(1)
    assert "countdown, called 2 times" in capsys.readouterr().out
