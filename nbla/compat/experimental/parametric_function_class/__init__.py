"""Layers as objects, which hold their parameters as attributes and not in the registry."""
