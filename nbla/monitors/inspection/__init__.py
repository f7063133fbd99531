"""Look inside a graph: its structure, its timings and its first NaN."""

from nbla.monitors.inspection.pretty_print import pprint
from nbla.monitors.inspection.profile import TimeProfiler
from nbla.monitors.inspection.value_trace import NanInfTracer

__all__ = ["NanInfTracer", "TimeProfiler", "pprint"]
