"""The planner's settings. Each starts from an environment variable."""

import numbers
import os
import re
from collections.abc import Callable, Iterable
from fractions import Fraction

from nbla import _core

_UNITS = {"": 1} | {
    prefix + binary: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for binary, base in (("", 1000), ("i", 1024))
}
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{0,20})?)\s*([kmgt]i?)?b?\s*", re.IGNORECASE)


def get_plan_mode() -> str:
    """The mode of `set_plan_mode`."""
    return _core.get_plan_mode()


def set_plan_mode(mode: str) -> None:
    """Plan graphs that are worth it (``"auto"``), all (``"always"``) or none (``"off"``): ``NBLA_PLAN``.

    ``"auto"`` plans a graph on its second run. It does so on the first if there is a memory budget, if a
    variable has ``recompute``, or if the graph has 100,000 elements for each function on average, or 16
    million in all.

    Where a program builds a new graph for each batch, ``"auto"`` waits for 16 graphs over the same trained
    parameters. It then plans each form of graph (its functions, arguments, shapes and flags) when that comes
    for the second time. The plans that were used last are kept, up to 64 MB for each of four models.
    """
    _core.set_plan_mode(mode)


def get_memory_budget() -> int | None:
    """In bytes; None if there is no budget."""
    return _core.get_memory_budget() or None


def set_memory_budget(size: float | str | None) -> None:
    """Cap each plan's arena, at the cost of computing some values twice: ``NBLA_MEMORY_BUDGET``.

    Results do not change. If a graph cannot meet the budget, its ``forward`` raises MemoryError before
    anything runs, and names the least that would do.

    Args:
        size: Bytes, as a number or as text such as ``"500MB"`` or ``"2GiB"``. None removes the cap.
    """
    _core.set_memory_budget(0 if size is None else _bytes_in(size))


def lower_thread_budget(size: float | str) -> Callable[[], object]:
    """Lower the budget to ``size`` for this thread alone, until it calls the function that is returned."""
    wanted = _bytes_in(size)
    outer = _core.exchange_thread_budget(min(wanted, get_memory_budget() or wanted))
    return lambda: _core.exchange_thread_budget(outer)


def _bytes_in(size: float | str) -> int:
    count: float | Fraction = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        count = Fraction(match[1]) * _UNITS[(match[2] or "").lower()]
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        count = size
    if not 1 <= count < 2**63:
        raise ValueError(
            "the memory budget (NBLA_MEMORY_BUDGET) must be a positive number of bytes, "
            f"such as 500000000, '500MB' or '2GiB', got {size!r}"
        )
    return int(count)


def disable_passes(names: Iterable[str]) -> None:
    """Switch these passes of the planner off, and all others on: ``NBLA_DISABLE_PASSES``, with commas.

    The passes are:

    - ``constants``: works out small values that depend on no variable.
    - ``simplify``: merges equal steps, and views of views; converts float64 and integers before moving them,
      where only float32 is read.
    - ``levels``: multiplies a quantised model's own levels in integers, and keeps them bytes from layer to
      layer.
    - ``activations``: makes one formula of a GELU or swish that is spelled out in small steps, as exporters
      do.
    - ``layer_normalization``: does the same for LayerNorm and RMSNorm.
    - ``rotary``: does the same for a rotary embedding, by halves or interleaved.
    - ``attention``: makes one kernel of ``softmax(scale q kᵀ + mask) v``, and one of its gradient. Heads that
      are repeated for grouped-query attention are not copied, and a triangle of ``-inf`` becomes a causal
      flag.
    - ``float16_caches``: lets a step of decoding read float16 keys and values as they are.
    - ``weight_gradients``: makes one deep product of the thin ones that a weight gets from many time steps.
    - ``slice_gradients``: adds the gradients of ``x[:, t]`` and other slices in place, so that many slices
      cost linear time.
    - ``sparse_gradients``: keeps the gradient of a large embedding as the rows that were looked up.
    - ``half_roundings``: on a GPU, leaves out the roundings to float16 between steps that fuse.
    - ``sink_views``: moves a reshape or transposition out from between a product and what follows it.
    - ``fold_normalization``: folds fixed statistics into the weights and bias before them.
    - ``epilogues``: lets a product or convolution apply the scale, bias, sum and activation after it.
    - ``narrow_weights``: lets products and embeddings read rounded weights as they are, and multiply in
      integers.
    - ``bfloat16_products``: lets large products round both operands, on processors where that is faster.
    - ``pack_weights``: packs a shared weight once, and in inference keeps packed weights until they are
      written to.
    - ``moments``: makes one kernel of the batch statistics of a product's result, which can be gathered tile
      by tile.
    - ``recompute``: computes cheap values, such as a normalisation's activation, again rather than keep them.
    - ``half_casts``: lets the casts of ``type_config="half"`` join the chains that write and read the values.
    - ``saved_bfloat16``: under the precision ``"bfloat16"``, saves activations in 16 bits.
    - ``batched_casts``: on a GPU, converts all weights in one launch.
    - ``chains``: runs elementwise steps and their trailing sums in one pass; this fuses normalisation, sum
      and activation, both ways.
    - ``layouts``: lets channels-last spread from convolutions, so that a network converts once.
    - ``tiles``: runs adjacent steps in turns on one cache-sized tile, so that the values between them stay in
      the cache or are never stored.
    - ``in_place``: lets a result overwrite an input that is not needed again.
    - ``pairs``: runs two short, independent steps together, on half the threads each.

    ``activations``, ``layer_normalization`` and ``rotary`` apply where no backward pass reads the steps in
    between.
    """
    _core.disable_passes([names] if isinstance(names, str) else names)


set_plan_mode(os.environ.get("NBLA_PLAN") or "auto")
set_memory_budget(os.environ.get("NBLA_MEMORY_BUDGET") or None)
disable_passes(os.environ.get("NBLA_DISABLE_PASSES", "").replace(",", " ").split())
