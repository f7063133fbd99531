"""The other name of `nbla.communicators`."""

from nbla.communicators import *  # noqa: F403
