"""The same names as `nbla.solvers`."""

from nbla.solvers import *  # noqa: F403
