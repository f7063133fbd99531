"""Helpers for gradient rules of one's own; `nbla.backward_functions` registers them."""
