"""The name by which most programs ask for a GPU. It is the same device as `nbla.ext.cuda`."""

from nbla.ext.cuda import *  # noqa: F403
