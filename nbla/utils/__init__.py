"""Tools around the training loop."""
