"""The module that nnabla defines `Variable` in. Programs name it in type checks."""

from nbla.variable import *  # noqa: F403
