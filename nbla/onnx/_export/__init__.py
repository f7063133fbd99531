"""Export to ONNX.

`networks` and `programs` take what a user has, and `capturing` makes a model graph of it. `variant_reader`
walks each variant, `translator` turns its ops into nodes with the help of `converters`, `expansions` and
`builder`, `assembly` joins the variants, and `writing` makes the file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from nbla import deploy
from nbla._core import Variable
from nbla.formats import Target
from nbla.graph.auto_forward import auto_forward
from nbla.graph.variants import Ends, free_sizes_of
from nbla.onnx import _model
from nbla.onnx._export.capturing import Variables
from nbla.onnx._export.networks import graph_of_variables
from nbla.onnx._export.programs import (
    check_names,
    graph_of_compiled,
    graph_of_imported,
    graph_of_program,
    or_all_parameters,
)
from nbla.onnx._export.writing import write


def _check_ends(inputs: Mapping[str, Variable], outputs: Mapping[str, Variable]) -> None:
    for role, group in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(group, Mapping) or not all(
            isinstance(name, str) and name and isinstance(x, Variable) for name, x in group.items()
        ):
            raise TypeError(f"{role} must be a dictionary from names to Variables, got {group!r}")
    if not outputs:
        raise ValueError("outputs must not be empty")
    check_names(inputs, outputs)
    if len(set(inputs.values())) < len(inputs):
        raise ValueError("inputs lists one variable under two names")


def export(
    path: Target,
    inputs: Mapping[str, Variable] | Callable[..., Ends] | _model.Model | deploy.Model,
    outputs: Mapping[str, Variable] | None = None,
    *,
    parameters: Mapping[str, Variable] | None = None,
    opset: int | None = None,
    dynamic_batch: bool | Mapping[str, int] = True,
    external_data: bool = False,
    sizes: Mapping[str, int] | None = None,
) -> None:
    """Write the graph between ``inputs`` and ``outputs`` as an ONNX model.

    Parameters and constants are stored with the values that they have now. A variable that the program has
    fed, as by ``x.d = ...``, must be among the inputs or the parameters.

    The model passes ``onnx.checker`` with ``full_check``. Opsets start at 7.

    - An input is float32, or int32 if it serves only as an index. One that holds integers or booleans keeps
      their dtype, and one of an imported model its declared type. Positions come out as int64, and
      comparisons as float32.
    - The model computes what the graph's next forward pass would. So ``dropout`` drops, and
      ``batch_stat=True`` uses the batch's statistics, but no state lasts from one run to the next. A warning
      names such functions.
    - Random functions keep their distributions, and draw other numbers. ONNX leaves open where a NaN goes in
      a maximum, a sort or a warp, and what the mean of no elements is.
    - A result whose size depends on values, such as that of ``bool_gather``, can feed any function that takes
      a free size there.

    With free sizes:

    - The model is right for sizes from 0 to 2^31 - 1, or fails when it runs. Where the program compares
      sizes, the model branches with ``If``. A size that takes a path which was not captured fails at a node
      whose name gives the line of the program.
    - If the program uses a size as a plain number, or a function needs one, ``nbla.deploy.BatchSizeError``
      names it, and ``sizes`` can fix it. These need one: the axis of ``cumprod``, ``searchsorted`` and
      ``split``, the length of a Fourier transform, the rows of a matrix that is inverted or factorised, the
      sizes of most weights, the image of a nearest warp or of a deformable convolution, and all sizes under
      ``nn.grad``.
    - A compiled model whose shapes depend on values is refused. The weights of a compiled model have no
      names.

    Args:
        path: A file name or a binary file object.
        inputs: The model's inputs, by name. Or, without ``outputs``, one of these, whose free sizes all stay
            free under their names: a function that builds the graph, as for `nbla.deploy.save`; a model from
            `nbla.onnx.load`; or one from `nbla.deploy.load`.
        outputs: Its outputs, by name.
        parameters: The names for its weights; by default, those in the current parameter scope.
        opset: By default 17, or a later one if a function needs it.
        dynamic_batch: Let the model take any batch size. If its functions allow only one, a warning says so.
            Where the batch is not on the first axis, give its axis for each input that has one, by name.
        external_data: Put the weights into ``path + ".data"``. A model over 2 GB always does.
        sizes: Numbers for some free sizes of a function or of an ONNX model, by name.

    Raises:
        UnsupportedError: It lists every function that cannot be exported. Nothing is written.
        BatchSizeError: A function or a model can be written only if ``sizes`` fixes some free size.
    """
    if callable(inputs) and (outputs is not None or dynamic_batch is not True):
        raise TypeError(
            "a build function or a model gives the outputs and the free sizes, so leave those out"
        )
    if sizes and (not callable(inputs) or isinstance(inputs, deploy.Model)):
        raise TypeError("sizes applies only to a build function or an ONNX model")
    with auto_forward(False):
        if isinstance(inputs, _model.Model):
            graph = graph_of_imported(inputs, sizes or {}, opset)
        elif isinstance(inputs, deploy.Model):
            graph = graph_of_compiled(inputs, opset)
        elif callable(inputs):
            graph = graph_of_program(inputs, free_sizes_of(inputs), sizes or {}, parameters, opset)
        elif outputs is None:
            raise TypeError("export takes inputs and outputs, or a function that builds them")
        else:
            _check_ends(inputs, outputs)
            graph = graph_of_variables(
                Variables(inputs, outputs, or_all_parameters(parameters)), dynamic_batch, opset
            )
    write(graph, path, "main", external_data=external_data)
