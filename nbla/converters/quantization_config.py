"""The settings of quantisation-aware training."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from nbla.converters.range_recorders import MinMaxMinMaxRecorderCallback, MinMaxMvaRecorderCallback


class PrecisionMode(Enum):
    """How a quantised graph computes. Only ``SIM_QNN``, rounding in floating point, can be trained."""

    QNN = 0
    SIM_QNN = 1
    MIXED_QNN = 2


class QATConfig:
    """What to quantise, how and when. Set attributes on an instance, or in a subclass.

    By default each tensor has one scale, and its integers lie evenly about zero. Scales are rounded to the
    nearest power of two, which can clip the top 29% of a range; a ``pow2`` of ``RoundingMethod.CEIL`` or
    ``NOTROUND`` clips nothing. A tensor that was zero throughout the recording stays exact.
    """

    class RoundingMethod(Enum):
        CEIL = "CEIL"
        ROUND = "ROUND"
        FLOOR = "FLOOR"
        NOTROUND = "NOTROUND"

    class RecorderPosition(Enum):
        BEFORE = 0
        BOTH = 1

    niter_to_recording = 0
    """The step at which recording begins."""
    niter_to_training = -1
    """The step at which quantised training begins; -1 for never."""
    learning_rate_scale = 0.1
    """What the learning rate is multiplied by at that step."""

    bn_folding = False
    """Fold batch normalisation into the linear function before it."""
    bn_self_folding = False
    """Turn the batch normalisations that remain into a product and a sum."""

    record_layers: Sequence[str] = []
    """The types of function to quantise; all, if it is empty."""
    skip_inputs_layers: Sequence[str] = ["Convolution", "Deconvolution"]
    """The functions of these types that are nearest the inputs are left exact."""
    skip_outputs_layers: Sequence[str] = ["Affine"]
    """The functions of these types that are nearest the outputs are left exact."""
    skip_bias = False
    recorder_position = RecorderPosition.BEFORE
    """Whether the inputs of those functions are quantised, or their outputs too."""
    recorder_weight: Any = MinMaxMinMaxRecorderCallback
    recorder_activation: Any = MinMaxMvaRecorderCallback

    dtype: Any = np.int8
    """The integer type whose range the values are rounded to."""
    channel_wise = False
    """Give the weights of each output channel a scale of their own. An activation always has one scale."""
    zero_point = False
    """Spread the integers from the least recorded value to the largest, rather than evenly about zero."""
    pow2 = RoundingMethod.ROUND
    """How each scale is made a power of two."""
    narrow_range = False
    """Leave out the least integer, so that the range is symmetric."""
    round_mode = "HALF_TO_EVEN"
    precision_mode = PrecisionMode.SIM_QNN

    # No result depends on these, because each function tells its own context and layout.
    ext_name = "cudnn"
    channel_last = False


class QATTensorRTConfig(QATConfig):
    """The settings that suit TensorRT."""

    bn_folding = True
    bn_self_folding = True
    record_layers: Sequence[str] = ["Convolution", "Deconvolution", "Affine", "BatchMatmul", "ReLU"]
