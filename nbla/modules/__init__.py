"""Models as objects."""
