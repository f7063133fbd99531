"""Exporting a graph, checking the model, and running it in ONNX Runtime."""

import io

import onnx
import onnxruntime

import nbla.onnx


class Runtime:
    def __init__(self, source):
        """``source`` is a model's bytes or its path."""
        onnx.checker.check_model(source, full_check=True)
        is_bytes = isinstance(source, bytes)
        self.model = (
            onnx.load_from_string(source) if is_bytes else onnx.load(source, load_external_data=False)
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(source, options)
        graph = self.model.graph
        types = {entry.name: entry.type.tensor_type for entry in (*graph.input, *graph.output)}
        self.dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(t.elem_type) for name, t in types.items()}
        self.shapes = {
            name: [size.dim_value if size.HasField("dim_value") else size.dim_param for size in t.shape.dim]
            for name, t in types.items()
        }
        self.op_types = [node.op_type for node in graph.node]

    def __call__(self, **inputs):
        return self.session.run(None, {name: x.astype(self.dtypes[name]) for name, x in inputs.items()})


def exported(inputs, outputs=None, **options):
    """``outputs`` may be a list; they are then named y0, y1 and so on."""
    if isinstance(outputs, list | tuple):
        outputs = {f"y{index}": y for index, y in enumerate(outputs)}
    stream = io.BytesIO()
    nbla.onnx.export(stream, inputs, outputs, **options)
    return Runtime(stream.getvalue())
