"""Loading a whole model file: its graphs are built, and its solvers made and given their parameters."""

from collections.abc import Sequence

from nbla._core import Context
from nbla.formats import Target, find, messages
from nbla.training import project
from nbla.training.project import (
    Dataset,
    Executor,
    GlobalConfig,
    ModelInfo,
    Monitor,
    NetworkUse,
    Optimizer,
    TrainingConfig,
    load,
    make_context,
    make_generator,
    make_scheduler,
    make_solver,
)

__all__ = [
    "Dataset",
    "Executor",
    "GlobalConfig",
    "ModelInfo",
    "Monitor",
    "NetworkUse",
    "Optimizer",
    "TrainingConfig",
    "base_load",
    "find",
    "load",
    "make_context",
    "make_generator",
    "make_scheduler",
    "make_solver",
]


def base_load(
    filenames: Target | Sequence[Target],
    prepare_data_iterator: bool = True,
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    context: Context | str | None = None,
) -> ModelInfo:
    """As `load`, but no graph is built: targets are None, and solvers have no parameters yet."""
    parts = exclude_parameter, parameter_only
    return project.read_project(
        filenames, prepare_data_iterator, batch_size, *parts, extension, context, build=False
    )


def _create_dataset(
    uri: str,
    batch_size: int,
    shuffle: bool,
    no_image_normalization: bool,
    cache_dir: str | None,
    overwrite_cache: bool,
    create_cache_explicitly: bool,
    prepare_data_iterator: bool,
    dataset_index: int,
) -> Dataset:
    """The data set that a file would describe with these fields. ``dataset_index`` seeds its shuffling."""
    proto = messages.Dataset(
        uri=str(uri or ""),
        batch_size=int(batch_size),
        shuffle=bool(shuffle),
        no_image_normalization=bool(no_image_normalization),
        cache_dir=str(cache_dir or ""),
        overwrite_cache=bool(overwrite_cache),
        create_cache_explicitly=bool(create_cache_explicitly),
    )
    return project.make_dataset(proto, dataset_index, prepare_data_iterator)
