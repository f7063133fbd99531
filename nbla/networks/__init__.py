"""Between ``Network`` messages and graphs of variables.

To load, `repeats` unrolls the loops and `resolved` builds the graph, with `parameters` for the weights. They
only translate messages: what those mean is in src/cpp/model/network, which C++ programs use too.
To save, `export` describes the graph, `lowering` replaces what files cannot name, and `generalizing` frees
the batch size, in the form that `batch` defines. `functions` translates one function in either direction.
"""

BUFFER, PARAMETER = "Buffer", "Parameter"
"""The types of a network's variables."""

BATCH = -1
"""Stands for the batch size in a shape."""

DECLARES_DTYPE = "declares_dtype"
"""The tag of a TypedCast that changes no value. A file that needs no other extension does without it."""
