"""Every function. Most are generated from the op schema; the modules here add to those or replace them."""

# ruff: noqa: F403, I001
from nbla.function_bases import *

from nbla.functions._attention import *
from nbla.functions._fourier import *  # type: ignore[assignment]
from nbla.functions._image import *  # type: ignore[assignment]
from nbla.functions._indexing import *  # type: ignore[assignment]
from nbla.functions._normalization import *  # type: ignore[assignment]
from nbla.functions._quantization import *  # type: ignore[assignment]
from nbla.functions._reduction import *  # type: ignore[assignment]
from nbla.functions._shape import *  # type: ignore[assignment]
