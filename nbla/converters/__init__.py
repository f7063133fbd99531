"""Rules that rewrite a graph, and `GraphConverter`, which applies them."""

from nbla.converters.batch_norm_batchstat import BatchNormBatchStatModifier
from nbla.converters.batch_normalization_folding import (
    AddBiasModifier,
    BatchNormalizationFoldingModifier,
    BatchNormalizationFoldingModifierInner,
    BatchNormalizationFoldingOppositeModifierInner,
)
from nbla.converters.batch_normalization_self_folding import BatchNormalizationSelfFoldingModifier
from nbla.converters.channel_first import ChannelFirstModifier
from nbla.converters.channel_last import ChannelLastModifier
from nbla.converters.fused_batch_normalization import FusedBatchNormalizationModifier
from nbla.converters.graph_converter import FunctionModifier, GraphConverter
from nbla.converters.identity import IdentityModifier
from nbla.converters.no_grad import NoGradModifier
from nbla.converters.prune import PruningModifier
from nbla.converters.quantize import QuantizeNonQNNToRecordingModifier, QuantizeRecordingToTrainingModifier
from nbla.converters.remove_function import RemoveFunctionModifier
from nbla.converters.test_mode import TestModeModifier
from nbla.converters.unfused_batch_normalization import UnfusedBatchNormalizationModifier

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
