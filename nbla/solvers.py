"""A function for each update rule, which makes its `Solver`."""

from nbla._solver import Solver as Solver
from nbla._solver import SolverState as SolverState
from nbla._solver import solver_api as solver_api
from nbla._solver_factories import *  # noqa: F403
