"""Every function. Most are generated from the op schema; the modules here add to those or replace them."""

# ruff: noqa: F403
from nbla.functions._attention import *
from nbla.functions._fourier import *
from nbla.functions._image import *
from nbla.functions._indexing import *
from nbla.functions._normalization import *
from nbla.functions._numpy import *
from nbla.functions._quantization import *
from nbla.functions._reduction import *
from nbla.functions._shape import *
from nbla.functions._transformer import *
from nbla.functions.bases import *
