"""Whole training jobs: a model file's optimizers, quantisation-aware training and loss scaling."""
