"""Graphs and arrays: what Python adds to the variables, functions and executor of the core."""
