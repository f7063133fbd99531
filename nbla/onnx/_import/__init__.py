"""From an ONNX model to a graph of nbla's functions.

Once for each model, `reading` turns the file into a `program`, and `registry` checks that each node of it has
a converter in `ops`, or a function body. Once for each set of input shapes, `tracing` calls the converters.
They work on a `tensor`, which has ONNX's dtype and may be a constant, with `movement` and `arithmetic`. Those
two choose between nnabla's float32 functions and the typed ops.
"""
