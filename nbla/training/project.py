"""Loading a whole model file: its graphs are built, and its solvers made and given their parameters."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

import nbla.functions as F
from nbla import solvers
from nbla._core import Context, Variable, generator_distribution
from nbla.base.logger import logger
from nbla.devices.choice import get_extension_context
from nbla.formats import FormatError, Message, Target, blaming, find
from nbla.formats.model import ModelContent
from nbla.formats.states import StoredStates
from nbla.graph.auto_forward import auto_forward
from nbla.graph.context import context_scope, get_current_context, set_default_context
from nbla.loading.files import read_files
from nbla.loading.proto_graph import NetworkVariable, ProtoGraph, ProtoNetwork, loading
from nbla.networks.functions import Arguments
from nbla.networks.parameters import draw
from nbla.networks.repeats import for_every_round
from nbla.parameters.registry import get_current_parameter_scope
from nbla.solvers import schedules as schedulers

Generator: TypeAlias = Callable[[Sequence[int]], NDArray[Any]]
"""Makes the values of an input that no data set feeds, given its shape."""
IteratorFactory: TypeAlias = Callable[..., Any]
"""Opens a data set, and returns its `DataIterator`. Keywords replace the file's settings."""

_T = TypeVar("_T")


@dataclass
class GlobalConfig:
    """A file's ``global_config``."""

    default_context: Context


@dataclass
class TrainingConfig:
    """A file's ``training_config``."""

    max_epoch: int
    iter_per_epoch: int
    save_best: bool
    monitor_interval: int
    """In epochs."""


@dataclass
class Dataset:
    """A data set that a file names."""

    proto: Message
    uri: str
    """As the file gives it."""
    cache_dir: str
    normalize: bool
    """Whether images are scaled to the range from 0 to 1."""
    data_iterator: IteratorFactory | None
    """None without ``prepare_data_iterator``."""


@dataclass
class NetworkUse:
    """What optimizers, monitors and executors share. A variable's ``variable_instance`` is in the graph."""

    proto: Message
    name: str
    network: ProtoNetwork
    dataset_assign: dict[NetworkVariable, str]
    """The inputs that are fed, each with the name of its column."""
    generator_assign: dict[NetworkVariable, Generator]


@dataclass
class Optimizer(NetworkUse):
    """A network with its losses, its solver and the schedule of its learning rate."""

    data_iterators: dict[str, IteratorFactory | None]
    """By the name of the data set."""
    loss_variables: list[NetworkVariable]
    target: Variable
    """Stands for all the losses in forward and backward."""
    solver: solvers.Solver
    parameters: dict[str, Variable]
    """Those that the solver updates: all whose multiplier is above 0."""
    parameter_learning_rate_multipliers: dict[NetworkVariable, float]
    scheduler: schedulers.BaseLearningRateScheduler
    weight_decay: float
    lr_decay: float
    lr_decay_interval: int
    update_interval: int
    order: int
    start_iter: int
    end_iter: int
    """0 for no end."""
    comm: None = None


@dataclass
class Monitor(NetworkUse):
    """A network whose ``monitor_variables`` are averaged over a data set during training."""

    data_iterators: dict[str, IteratorFactory | None]
    monitor_variables: list[NetworkVariable]
    target: Variable


@dataclass
class Executor(NetworkUse):
    """A network with the inputs and outputs that inference uses."""

    output_assign: dict[NetworkVariable, list[str]]
    """The outputs, each with its type and the name of its column."""
    parameters: dict[NetworkVariable, str]
    forward_target: Variable
    loss_variables: list[NetworkVariable]
    backward_target: Variable | None
    """With ``need_back_propagation``, what backward is run from."""
    need_back_propagation: bool
    num_evaluations: int
    repeat_evaluation_type: str
    no_image_normalization: bool


@dataclass
class ModelInfo:
    """What `load` returns. Each section is a dictionary by name, in the order of the file."""

    proto: Message
    """The ``NNablaProtoBuf`` message, without parameters and solver states."""
    proto_graph: ProtoGraph
    default_context: Context
    global_config: GlobalConfig
    training_config: TrainingConfig
    networks: dict[str, ProtoNetwork]
    datasets: dict[str, Dataset]
    optimizers: dict[str, Optimizer]
    monitors: dict[str, Monitor]
    executors: dict[str, Executor]
    attachments: dict[str, bytes]
    """The ``.json`` members of an ``.nnp``."""


def make_context(model: ModelContent, wanted: Context | str | None) -> Context:
    """``wanted``, or else the file's context if this machine has its device, or else the current one."""
    if isinstance(wanted, Context):
        return wanted
    saved = model.proto.global_config.default_context
    backend = saved.backends[0] if saved.backends else saved.backend.split("|")[-1]
    device, _, precision = (wanted or backend).partition(":")
    if wanted:
        return get_extension_context(device, type_config=precision or "float")
    if device in ("cpu", "cuda", "cudnn"):
        try:
            return get_extension_context(
                device, type_config=precision or "float", device_id=saved.device_id or "0"
            )
        except (ImportError, RuntimeError, ValueError) as error:
            logger.warning("The file's context %r cannot be used, so the current one is: %s", backend, error)
    return get_current_context()


def _open_dataset(
    proto: Message,
    folders: Sequence[str],
    batch_size: int | None,
    rng: np.random.RandomState,
    /,
    **options: Any,
) -> Any:
    from nbla.data import iterator

    def locate(path: str) -> str:
        """A relative path is tried in the working folder, and then beside the model files."""
        places = [path, *(os.path.join(folder, path) for folder in folders)]
        return next(filter(os.path.exists, places), path) if path else path

    uri, cache = locate(proto.uri), locate(proto.cache_dir)
    settings = {
        "batch_size": batch_size or proto.batch_size or 1,
        "shuffle": proto.shuffle,
        "normalize": not proto.no_image_normalization,
        "rng": rng,
    } | options
    # A cache is read if it is there. It is never written, since a file must not choose where to write.
    if os.path.isdir(cache) and os.listdir(cache) and not (proto.overwrite_cache and uri):
        return iterator.data_iterator_cache(cache, **settings)
    if os.path.isdir(uri):
        return iterator.data_iterator_cache(uri, **settings)
    if not uri:
        raise FormatError(f"the dataset {proto.name!r} has neither a uri nor a cache")
    return iterator.data_iterator_csv_dataset(uri, **settings)


def make_dataset(
    proto: Message, seed: int, openable: bool, folders: Sequence[str] = (), batch_size: int | None = None
) -> Dataset:
    """The data set of a ``Dataset`` message. Its iterators share one generator, so each has a new order."""
    opener = functools.partial(_open_dataset, proto, folders, batch_size, np.random.RandomState(seed))
    normalize = not proto.no_image_normalization
    return Dataset(proto, proto.uri, proto.cache_dir, normalize, opener if openable else None)


def make_generator(proto: Message) -> Generator:
    """The generator of a ``GeneratorVariable`` message."""
    distribution = generator_distribution(proto.type, proto.multiplier)
    return lambda shape: draw(distribution, shape, np.random)


def make_solver(proto: Message) -> solvers.Solver:
    """The solver of a ``Solver`` message, without parameters."""
    arguments, given = Arguments(proto), proto.WhichOneof("parameter")
    if arguments.message is None:
        raise FormatError(f"there is no solver of the type {proto.type!r}")
    if given and getattr(proto, given).DESCRIPTOR is not arguments.message.DESCRIPTOR:
        raise FormatError(f"{given} does not belong to a solver of the type {proto.type!r}")
    solver: solvers.Solver = getattr(solvers, proto.type)(**(arguments if given else {}))
    return solver


def make_scheduler(proto: Message, rate: float) -> schedulers.BaseLearningRateScheduler:
    """The schedule of a ``Solver`` message, from the learning rate ``rate``."""
    polynomial, exponential = proto.polynomial_scheduler_param, proto.exponential_scheduler_param
    cosine, step = proto.cosine_scheduler_param, proto.step_scheduler_param
    makers: dict[str, Callable[[], schedulers.BaseLearningRateScheduler]] = {
        "": lambda: schedulers.ExponentialScheduler(rate, proto.lr_decay or 1, proto.lr_decay_interval or 1),
        "Polynomial": lambda: schedulers.PolynomialScheduler(rate, polynomial.max_iter, polynomial.power),
        "Cosine": lambda: schedulers.CosineScheduler(rate, cosine.max_iter),
        "Exponential": lambda: schedulers.ExponentialScheduler(
            rate, exponential.gamma or 1, exponential.iter_interval or 1
        ),
        "Step": lambda: schedulers.StepScheduler(rate, step.gamma or 1, list(step.iter_steps)),
    }
    scheduler = find(makers, proto.lr_scheduler_type, "lr_scheduler_type")()
    if proto.lr_warmup_scheduler_type == "Linear":
        return schedulers.LinearWarmupScheduler(scheduler, proto.linear_warmup_scheduler_param.warmup_iter)
    if proto.lr_warmup_scheduler_type not in ("", "None"):
        raise FormatError(
            f"lr_warmup_scheduler_type must be 'Linear', got {proto.lr_warmup_scheduler_type!r}"
        )
    return scheduler


def _variables(network: ProtoNetwork, entries: Iterable[Message]) -> list[NetworkVariable]:
    """The variables that entries of a section name."""
    known = network.variables | network.parameters
    return [find(known, entry.variable_name, "variable") for entry in entries]


def _instance(variable: NetworkVariable) -> Variable:
    if variable.variable_instance is None:
        raise FormatError(f"it names {variable.name!r}, which no function reads or writes")
    return variable.variable_instance


class _Sections:
    """Makes the entries of the sections. If the networks are ``built``, it joins them to the graphs."""

    def __init__(
        self, graph: ProtoGraph, networks: dict[str, ProtoNetwork], datasets: dict[str, Dataset], built: bool
    ) -> None:
        self.graph, self.networks, self.datasets, self.built = graph, networks, datasets, built

    def target(self, variables: Sequence[NetworkVariable], field: str) -> Any:
        """One variable whose forward and backward are those of ``variables``, which then stay readable."""
        if not self.built:
            return None
        if not variables:
            raise FormatError(f"it lists no {field}")
        return F.sink(*map(_instance, variables))

    def use(self, proto: Message) -> NetworkUse:
        if self.built or proto.network_name:
            network = find(self.networks, proto.network_name, "network")
        else:  # A file of settings, for a network that the program makes.
            network = ProtoNetwork(self.graph)
        fed = zip(_variables(network, proto.data_variable), proto.data_variable, strict=True)
        generated = zip(_variables(network, proto.generator_variable), proto.generator_variable, strict=True)
        return NetworkUse(
            proto,
            proto.name,
            network,
            {variable: entry.data_name for variable, entry in fed},
            {variable: make_generator(entry) for variable, entry in generated},
        )

    def iterators(self, proto: Message) -> dict[str, IteratorFactory | None]:
        return {name: find(self.datasets, name, "dataset").data_iterator for name in proto.dataset_name}

    def multipliers(self, use: NetworkUse) -> dict[NetworkVariable, float]:
        if not use.proto.parameter_variable:
            return {}
        entries = for_every_round(use.proto.parameter_variable, self.graph[use.network.name].proto)
        return {
            find(use.network.parameters, entry.variable_name, "parameter"): entry.learning_rate_multiplier
            for entry in entries
        }

    def optimizer(self, proto: Message, states: StoredStates) -> Optimizer:
        use, solver = self.use(proto), make_solver(proto.solver)
        losses, multipliers = _variables(use.network, proto.loss_variable), self.multipliers(use)
        trained = {
            p.name: _instance(p) for p, multiplier in multipliers.items() if multiplier > 0 and self.built
        }
        solver.set_parameters(trained)
        solver.set_stored_states({name: state for name, state in states.items() if name in trained})
        return Optimizer(
            **vars(use),
            data_iterators=self.iterators(proto),
            loss_variables=losses,
            target=self.target(losses, "loss_variable"),
            solver=solver,
            parameters=trained,
            parameter_learning_rate_multipliers=multipliers,
            scheduler=make_scheduler(proto.solver, solver.learning_rate()),
            weight_decay=proto.solver.weight_decay,
            lr_decay=proto.solver.lr_decay or 1.0,
            lr_decay_interval=proto.solver.lr_decay_interval or 1,
            update_interval=max(proto.update_interval, 1),
            order=proto.order,
            start_iter=proto.start_iter,
            end_iter=proto.end_iter,
        )

    def monitor(self, proto: Message) -> Monitor:
        use = self.use(proto)
        watched = _variables(use.network, proto.monitor_variable)
        return Monitor(
            **vars(use),
            data_iterators=self.iterators(proto),
            monitor_variables=watched,
            target=self.target(watched, "monitor_variable"),
        )

    def executor(self, proto: Message) -> Executor:
        use = self.use(proto)
        outputs = _variables(use.network, proto.output_variable)
        losses = _variables(use.network, proto.loss_variable)
        columns = [[entry.type, entry.data_name] for entry in proto.output_variable]
        return Executor(
            **vars(use),
            output_assign=dict(zip(outputs, columns, strict=True)),
            parameters={parameter: parameter.name for parameter in self.multipliers(use)},
            forward_target=self.target(outputs, "output_variable"),
            loss_variables=losses,
            backward_target=self.target(losses or outputs, "loss_variable")
            if proto.need_back_propagation
            else None,
            need_back_propagation=proto.need_back_propagation,
            num_evaluations=max(proto.num_evaluations, 1),
            repeat_evaluation_type=proto.repeat_evaluation_type,
            no_image_normalization=proto.no_image_normalization,
        )


def _each(section: Iterable[Message], source: str, make: Callable[[Message], _T]) -> dict[str, _T]:
    made = {}
    for entry in section:
        with blaming(f"{entry.DESCRIPTOR.name.lower()} {entry.name!r} of {source}"):
            made[entry.name] = make(entry)
    return made


def _assemble(
    model: ModelContent, graph: ProtoGraph, datasets: dict[str, Dataset], batch_size: int | None, build: bool
) -> ModelInfo:
    proto, config = model.proto, model.proto.training_config
    networks = {name: network.expand_loop_control() for name, network in graph.networks.items()}
    for network in networks.values():
        network.batch_size = batch_size or network.batch_size
        if build:
            network()
    sections = _Sections(graph, networks, datasets, build)
    return ModelInfo(
        proto=proto,
        proto_graph=graph,
        default_context=get_current_context(),
        global_config=GlobalConfig(get_current_context()),
        training_config=TrainingConfig(
            config.max_epoch, config.iter_per_epoch, config.save_best, config.monitor_interval or 10
        ),
        networks=networks,
        datasets=datasets,
        optimizers=_each(
            proto.optimizer, graph.source, lambda o: sections.optimizer(o, model.states.get(o.name, {}))
        ),
        monitors=_each(proto.monitor, graph.source, sections.monitor),
        executors=_each(proto.executor, graph.source, sections.executor),
        attachments=model.attachments,
    )


def load(
    filenames: Target | Sequence[Target],
    prepare_data_iterator: bool = True,
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    context: Context | str | None = None,
) -> ModelInfo:
    """Load model files. If that fails, nothing has changed.

    Their parameters go into the current scope, and their context becomes the default one.

    Args:
        filenames: File names or file objects, such as a network and then its parameters.
        prepare_data_iterator: Give each data set a function that opens it.
        batch_size: Replaces that of the networks and the data sets.
        exclude_parameter: Ignore the parameters and solver states in the files.
        parameter_only: Ignore everything else.
        extension: The format of a file object whose name does not tell it.
        context: Replaces the files' own. A name such as ``"cpu"`` or ``"cudnn:half"`` will do.
    """
    parts = exclude_parameter, parameter_only
    return read_project(filenames, prepare_data_iterator, batch_size, *parts, extension, context, build=True)


def read_project(
    filenames: Target | Sequence[Target],
    prepare_data_iterator: bool,
    batch_size: int | None,
    exclude_parameter: bool,
    parameter_only: bool,
    extension: str,
    context: Context | str | None,
    build: bool,
) -> ModelInfo:
    """`load`, which builds the networks' graphs only with ``build``."""
    model, source = read_files(filenames, extension, exclude_parameter, parameter_only)
    batch_size = batch_size if batch_size and batch_size > 0 else None
    chosen = make_context(model, context)
    files = filenames if isinstance(filenames, list | tuple) else [filenames]
    folders = [
        os.path.dirname(os.path.abspath(file)) for file in files if isinstance(file, str | os.PathLike)
    ]
    datasets = {
        proto.name: make_dataset(proto, index, prepare_data_iterator, folders, batch_size)
        for index, proto in enumerate(model.proto.dataset)
    }
    with (
        loading(model, source, get_current_parameter_scope()) as graph,
        context_scope(chosen),
        auto_forward(False),
    ):
        info = _assemble(model, graph, datasets, batch_size, build)
    for optimizer in info.optimizers.values():
        for variable in optimizer.parameters.values():
            variable.need_grad = True
    set_default_context(chosen)
    return info
