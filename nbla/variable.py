"""Where some programs import `Variable` and `Context` from."""

from nbla._core import Context, Variable

__all__ = ["Context", "Variable"]
