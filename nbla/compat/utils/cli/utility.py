"""What programs borrow from nnabla's command line."""

import numpy as np
from numpy.typing import ArrayLike

from nbla._core import Context, Variable


def _called(thing: str, name: str | None) -> str:
    return thing if name is None else f"{thing} {name!r}"


def let_data_to_variable(
    variable: Variable,
    data: ArrayLike,
    ctx: Context | None = None,
    data_name: str | None = None,
    variable_name: str | None = None,
) -> None:
    """Give an input the values and the dtype of ``data``, and no gradient.

    Args:
        ctx: Has no effect: values move to a device when a function reads them.
        data_name, variable_name: For the message if the shapes do not fit.
    """
    data = np.asarray(data)
    values = np.empty(variable.shape, data.dtype)
    try:
        values[...] = data
    except ValueError:
        raise ValueError(
            f"{_called('the data', data_name)} has shape {data.shape}, "
            f"but {_called('the variable', variable_name)} has shape {variable.shape}"
        ) from None
    variable.data.cast(data.dtype)[...] = values
    variable.need_grad = False
