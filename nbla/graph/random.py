"""Seeds for the two sources of randomness: initial parameter values and random functions."""

import numpy as np

from nbla import _core

pseed = 313
prng = np.random.RandomState(pseed)
"""The generator of every initializer that is not given one."""


def _checked(seed_value: int) -> int:
    value = _core.as_integer(seed_value, "seed_value")
    if value != seed_value:
        raise TypeError(f"seed_value must be an integer, got {seed_value!r}")
    if not 0 <= value < 2**32:
        raise ValueError(f"seed_value must be between 0 and 2**32 - 1, got {value}")
    return value


def set_parameter_seed(seed_value: int) -> None:
    """Replace `prng`. Initializers that already exist keep the generator they were made with."""
    global pseed, prng
    pseed = _checked(seed_value)
    prng = np.random.RandomState(pseed)


def set_function_seed(seed_value: int) -> None:
    """Restart the stream shared by all random functions with ``seed=-1``, existing ones included."""
    _core.set_function_seed(_checked(seed_value))


# The flags of seed() have the names of the functions above.
_seed_parameters, _seed_functions = set_parameter_seed, set_function_seed


def seed(seed_value: int, set_function_seed: bool = True, set_parameter_seed: bool = True) -> None:
    """Seed random functions and parameter initializers. NumPy's global generator is left alone."""
    if set_function_seed:
        _seed_functions(seed_value)
    if set_parameter_seed:
        _seed_parameters(seed_value)
