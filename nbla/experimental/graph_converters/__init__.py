"""Rules that rewrite a graph, and `GraphConverter`, which applies them."""

from nbla.experimental.graph_converters.batch_norm_batchstat import BatchNormBatchStatModifier
from nbla.experimental.graph_converters.batch_normalization_folding import (
    AddBiasModifier,
    BatchNormalizationFoldingModifier,
    BatchNormalizationFoldingModifierInner,
    BatchNormalizationFoldingOppositeModifierInner,
)
from nbla.experimental.graph_converters.batch_normalization_self_folding import (
    BatchNormalizationSelfFoldingModifier,
)
from nbla.experimental.graph_converters.channel_first import ChannelFirstModifier
from nbla.experimental.graph_converters.channel_last import ChannelLastModifier
from nbla.experimental.graph_converters.fused_batch_normalization import FusedBatchNormalizationModifier
from nbla.experimental.graph_converters.graph_converter import FunctionModifier, GraphConverter
from nbla.experimental.graph_converters.identity import IdentityModifier
from nbla.experimental.graph_converters.no_grad import NoGradModifier
from nbla.experimental.graph_converters.prune import PruningModifier
from nbla.experimental.graph_converters.quantize import (
    QuantizeNonQNNToRecordingModifier,
    QuantizeRecordingToTrainingModifier,
)
from nbla.experimental.graph_converters.remove_function import RemoveFunctionModifier
from nbla.experimental.graph_converters.test_mode import TestModeModifier
from nbla.experimental.graph_converters.unfused_batch_normalization import UnfusedBatchNormalizationModifier

__all__ = [
    "AddBiasModifier",
    "BatchNormBatchStatModifier",
    "BatchNormalizationFoldingModifier",
    "BatchNormalizationFoldingModifierInner",
    "BatchNormalizationFoldingOppositeModifierInner",
    "BatchNormalizationSelfFoldingModifier",
    "ChannelFirstModifier",
    "ChannelLastModifier",
    "FunctionModifier",
    "FusedBatchNormalizationModifier",
    "GraphConverter",
    "IdentityModifier",
    "NoGradModifier",
    "PruningModifier",
    "QuantizeNonQNNToRecordingModifier",
    "QuantizeRecordingToTrainingModifier",
    "RemoveFunctionModifier",
    "TestModeModifier",
    "UnfusedBatchNormalizationModifier",
]
