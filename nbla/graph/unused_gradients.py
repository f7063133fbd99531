"""Gradients that no rank has written.

Solvers skip a gradient while it is ``zeroing``, but a mere look at ``.g`` ends that. If one rank alone looked
between the reduction and the update, it would decay a weight that the others leave as it is.
"""

from nbla._core import NdArray

gradients: set[NdArray] = set()
"""Those that their last collective found ``zeroing`` on every rank."""


def forget_looks() -> None:
    """Make them ``zeroing`` again, unless the program has put values there."""
    for gradient in [gradient for gradient in gradients if not gradient.zeroing]:
        if gradient.clear_called or gradient.get_data("r").any():
            gradients.remove(gradient)
        else:
            gradient.zero()
