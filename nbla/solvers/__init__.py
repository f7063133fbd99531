"""A function for each update rule, which makes its `Solver`."""

from nbla.solvers._factories import *  # noqa: F403
from nbla.solvers.base import Solver as Solver
from nbla.solvers.base import SolverState as SolverState
from nbla.solvers.base import solver_api as solver_api
