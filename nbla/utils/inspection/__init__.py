"""Look inside a graph: its structure, its timings and its first NaN."""

from nbla.utils.inspection.pretty_print import pprint
from nbla.utils.inspection.profile import TimeProfiler
from nbla.utils.inspection.value_trace import NanInfTracer

__all__ = ["NanInfTracer", "TimeProfiler", "pprint"]
