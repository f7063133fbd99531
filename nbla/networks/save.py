"""Saving networks, with their parameters and what it takes to run or to train them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbla._core import Variable
from nbla.base.logger import logger
from nbla.formats import Target, choose_suffix, describe
from nbla.formats.model import ModelContent
from nbla.formats.model_files import write_model
from nbla.formats.suffixes import MODEL_SUFFIXES
from nbla.graph.variants import Ends, checked_ends
from nbla.networks import sections
from nbla.networks.captured import network_of_program
from nbla.networks.dtypes import declare_dtype
from nbla.networks.export import Exported, export_network, for_saving
from nbla.parameters.registry import as_stored, get_parameters

_SECTIONS = {
    "datasets": sections.add_dataset,
    "optimizers": sections.add_optimizer,
    "monitors": sections.add_monitor,
    "executors": sections.add_executor,
}


@contextmanager
def _required_keys(section: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise KeyError(f"save: an entry of {section!r} lacks the key {error}") from None


def _declaring_dtypes(build: Callable[..., Ends]) -> Callable[..., Ends]:
    """As in `nbla.deploy.save`, each input has the dtype of its data."""

    @functools.wraps(build)
    def declaring(*sizes: int) -> Ends:
        inputs, outputs = checked_ends(build(*sizes))
        for x in inputs.values():
            declare_dtype(x, np.dtype(x.data.dtype))
        return inputs, outputs

    return declaring


def _network(
    entry: Mapping[str, Any], parameters: Mapping[str, Variable] | None, is_free: bool, has_data_set: bool
) -> Exported:
    name, batch_size = entry["name"], int(entry.get("batch_size") or 0)
    if "build" not in entry:
        names, outputs = entry.get("names", {}), entry["outputs"]
    elif entry.keys() & {"names", "outputs"}:
        raise ValueError(f"save: the network {name!r} takes its names and outputs from 'build' alone")
    elif is_free:
        exported = network_of_program(name, _declaring_dtypes(entry["build"]), parameters, batch_size or 1)[0]
        return exported._replace(network=for_saving(exported.network, None))
    else:
        names, outputs = _declaring_dtypes(entry["build"])(batch_size or 1)
    exported = export_network(
        name,
        [*outputs.values()],
        {**names, **outputs},
        _or_all(parameters),
        batch_size,
        has_data_set=has_data_set,
    )
    return exported._replace(network=for_saving(exported.network, exported.notes if is_free else None))


def _or_all(parameters: Mapping[str, Variable] | None) -> Mapping[str, Variable]:
    """Look them up late, since a build function may make them."""
    return get_parameters(grad_only=False) if parameters is None else parameters


def _describe(
    contents: Mapping[str, Any], parameters: Mapping[str, Variable] | None, variable_batch: bool
) -> ModelContent:
    """The messages for ``contents``, and the constants of its networks."""
    known = ["global_config", "training_config", "networks", *_SECTIONS]
    if unknown := [key for key in contents if key not in known]:
        raise ValueError(f"save: {unknown[0]!r} is not a section of a model file; the choice is {known}")
    model = ModelContent()
    with _required_keys("global_config"):
        sections.add_configuration(model.proto, contents)
    fed = {use.get("network") for key in ("optimizers", "monitors") for use in contents.get(key, ())}
    for entry in contents.get("networks", ()):
        with _required_keys("networks"):
            name, _ = entry["name"], entry["build" if "build" in entry else "outputs"]
        exported = _network(entry, parameters, variable_batch, name in fed)
        model.proto.network.append(exported.network)
        model.add_parameters(as_stored(exported.constants))
    for section, add in _SECTIONS.items():
        for entry in contents.get(section, ()):
            with _required_keys(section):
                add(model.proto, entry)
    return model


def save(
    filename: Target,
    contents: Mapping[str, Any],
    include_params: bool = False,
    variable_batch_size: bool = True,
    extension: str = ".nnp",
    parameters: Mapping[str, Variable] | None = None,
    parameter_format: str = ".h5",
    include_solver_state: bool = False,
    solver_state_format: str = ".h5",
) -> None:
    """Write an ``.nnp``, ``.nntxt`` or ``.protobuf`` file. An earlier one stays whole until then.

    Example::

        network = {"name": "net", "batch_size": 8, "names": {"x": x}, "outputs": {"y": y}}
        executor = {"name": "runtime", "network": "net", "data": ["x"], "output": ["y"]}
        save("model.nnp", {"networks": [network], "executors": [executor]})

    The sections have these keys, of which those in bold are required:

    - ``networks``: **name**, **outputs** (or build), names, batch_size.
    - ``executors``: **name**, **network**, data, output, remp (column names, by variable),
      generator_variables, num_evaluations, repeat_evaluation_type, need_back_propagation,
      no_image_normalization.
    - ``datasets``: **name**, uri, variables, batch_size, shuffle, cache_dir, no_image_normalization.
    - ``optimizers``: **name**, **network**, **dataset**, **solver**, data_variables (column names, by
      variable), loss_variables, generator_variables, weight_decay, lr_decay, lr_decay_interval,
      update_interval, order, start_iter, end_iter.
    - ``monitors``: **name**, **network**, **dataset**, data_variables, monitor_variables,
      generator_variables.
    - ``training_config``: max_epoch, iter_per_epoch, save_best, monitor_interval.
    - ``global_config``: **default_context**.

    The file keeps its one batch size, and a warning says why, if the graph has any of these:

    - Two axes that may hold the batch: a reshape to ``(steps, N, 2)`` with as many steps as samples; to
      ``(1, N, 4)`` for one sample; to ``(1, -1)`` for one sample in a graph without parameters.
    - A number that may be the batch size, where samples are mixed: ``F.sum(loss) / 8``; ``F.mean(loss)`` is
      free.
    - A number that is the batch size, its reciprocal or its root: ``loss / 8``, ``x + 8`` and ``x / x.size``,
      for 8 samples. For one or two, only a division counts: ``x / 2``, but not ``x * 0.5``.
    - A slice of the batch with a written bound: ``x[:8]``, ``x[-1:]``; ``x[:, 1:]`` is free.
    - A constant of the batch's size that never meets the batch: ``F.sum(F.constant(1, (8,)))``.
    - As many repetitions as samples, unless a layer's weights fix that size: ``F.tile(x, (1, 8))``.
    - An array that may have a row for each sample: ``np.arange(N)``, ``np.eye(N)`` or ``table[:N]``, also for
      one sample.

    Any other number is a constant of the network, even if the program worked it out as ``0.3 / N``. For one
    sample, so are a row such as ``np.eye(10)[:N]`` and a size or count such as ``2 * N``, which no graph can
    tell from 2. In a network for one sample, ``(1, -1)`` flattens each sample. A size that was fixed stays so
    when the file is compiled or converted. nnabla 1.39 cannot resize a network that reshapes to a multiple of
    the batch size.

    An input of a ``build`` function keeps the dtype of its data, and any other input does if it holds
    integers of 32 or 64 bits. nnabla 1.39 ignores that, and ``compile`` and ``convert`` follow it.

    A variable from ``from_numpy_array`` is saved as a constant, and so are those that nbla makes itself.
    Values that were fed, as by ``x.d = ...``, never go into a file: ``save`` raises, as does that of
    ``graph_def``, unless the variable is listed or is registered with ``nn.parameter.set_parameter``. So it
    does for a constant whose first size is a batch size above 1. Such a variable is an input if it holds only
    zeros, if it has a batch and an optimizer or monitor feeds the network, or if no input is listed at all.

    A ``PythonFunction`` raises ValueError, and so do some graphs from ``nn.grad``. Input gradients of affine,
    convolution, softmax, slice and elementwise functions are saved as plain functions; those of pooling,
    normalisation by batch statistics, gathers and convolution weights are not.

    Args:
        contents: Lists of dictionaries under ``networks``, ``executors``, ``datasets``, ``optimizers`` and
            ``monitors``, and dictionaries under ``global_config`` and ``training_config``. In place of
            ``names`` and ``outputs``, a network may have a ``build`` function of the batch size,
            as `nbla.deploy.save` takes it.
        include_params: Put the parameters into an ``.nntxt`` or ``.protobuf``. An ``.nnp`` always has them.
        variable_batch_size: Let the networks be loaded for any batch size, where their functions allow it.
        extension: The format of a file object whose name does not tell it.
        parameters: By name; by default, all under the current scope.
        parameter_format, solver_state_format: ``".h5"`` or ``".protobuf"``, within an ``.nnp``.
        include_solver_state: Save the state of each optimizer's solver too.
    """
    suffix = choose_suffix(filename, extension, MODEL_SUFFIXES)
    model = _describe(contents, parameters, variable_batch_size)
    stored = as_stored(_or_all(parameters))
    if include_params or suffix == ".nnp":
        model.add_parameters(stored)
    if include_solver_state:
        model.states = {
            entry["name"]: entry["solver"].stored_states() for entry in contents.get("optimizers", ())
        }
    write_model(filename, suffix, model, parameter_format, solver_state_format)
    logger.info("Saved the model to %s", describe(filename))
