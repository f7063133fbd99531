"""The modules that nnabla keeps under ``experimental``."""
