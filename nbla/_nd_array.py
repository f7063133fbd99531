"""The module that nnabla defines `NdArray` in. Programs name it in type checks."""

from nbla._core import NdArray

__all__ = ["NdArray"]
