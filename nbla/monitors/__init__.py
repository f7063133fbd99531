"""Watching a program: records and plots, profilers, and pictures of graphs."""
