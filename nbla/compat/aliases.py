"""The one table of second names: nnabla's name of a module, and its home in nbla.

Both are relative to the package. An entry for a package also covers the modules within it.
"""

ALIASES = {
    "_nd_array": "_core",
    "_variable": "_core",
    "auto_forward": "graph.auto_forward",
    "backward_function": "compat.backward_function",
    "backward_functions": "graph.gradient_rules",
    "callback": "graph.hooks",
    "communicator": "distributed.communicators",
    "communicators": "distributed.communicators",
    "config": "base.config",
    "context": "graph.context",
    "contrib": "compat.contrib",
    "core": "compat.core",
    "core.graph_def": "loading.graph_def",
    "core.module": "modules.module",
    "core.sequential": "modules.sequential",
    "devices.cuda.init": "compat.cuda_init",
    "dtypes": "compat.dtypes",
    "experimental": "compat.experimental",
    "experimental.graph_converters": "converters",
    "experimental.mixed_precision_training": "training.loss_scaling",
    "experimental.tb_graph_writer": "monitors.tensorboard",
    "experimental.viewers": "monitors.viewers",
    "ext_utils": "devices.choice",
    "function": "graph.function",
    "function_bases": "functions.bases",
    "grad": "functions.gradients",
    "graph_def": "loading.graph_def",
    "initializer": "parameters.initializers",
    "lms": "compat.lms",
    "logger": "base.logger",
    "models": "compat.models",
    "models.imagenet.alexnet": "compat.models.imagenet.families",
    "models.imagenet.densenet": "compat.models.imagenet.families",
    "models.imagenet.googlenet": "compat.models.imagenet.families",
    "models.imagenet.inception": "compat.models.imagenet.families",
    "models.imagenet.mobilenet": "compat.models.imagenet.families",
    "models.imagenet.nin": "compat.models.imagenet.families",
    "models.imagenet.resnet": "compat.models.imagenet.families",
    "models.imagenet.resnext": "compat.models.imagenet.families",
    "models.imagenet.senet": "compat.models.imagenet.families",
    "models.imagenet.shufflenet": "compat.models.imagenet.families",
    "models.imagenet.squeezenet": "compat.models.imagenet.families",
    "models.imagenet.vgg": "compat.models.imagenet.families",
    "models.imagenet.xception": "compat.models.imagenet.families",
    "monitor": "monitors.records",
    "parameter": "parameters.registry",
    "parametric_functions": "layers",
    "random": "graph.random",
    "recompute": "graph.recompute",
    "solver": "solvers",
    "testing": "compat.testing",
    "utils": "compat.utils",
    "utils.audio_utils": "data.audio",
    "utils.create_cache": "data.create_cache",
    "utils.data_iterator": "data.iterator",
    "utils.data_source": "data.source",
    "utils.data_source_implements": "data.datasets",
    "utils.data_source_loader": "data.file_loaders",
    "utils.dlpack": "graph.dlpack",
    "utils.download": "data.download",
    "utils.function_profile": "monitors.function_profile",
    "utils.image_utils": "data.images",
    "utils.inspection": "monitors.inspection",
    "utils.learning_rate_scheduler": "solvers.schedules",
    "utils.nnabla_pb2": "formats.messages",
    "utils.nnp_graph": "loading.nnp_graph",
    "utils.profiler": "monitors.graph_profiler",
    "utils.qnn": "training.quantization",
    "utils.rnn": "functions.sequences",
    "utils.save": "networks.save",
    "variable": "_core",
}

ROOTS = {"nbla": "nbla", "nnabla": "nbla", "nnabla_ext": "nbla.devices"}
"""The top-level names, and the package that each stands for."""


def home_of(name: str) -> str:
    """The real name of the module ``name``, which starts with one of `ROOTS`."""
    root, *parts = name.split(".")
    parts = [*ROOTS[root].split(".")[1:], *parts]
    for length in range(len(parts), 0, -1):
        if home := ALIASES.get(".".join(parts[:length])):
            return ".".join(["nbla", home, *parts[length:]])
    return ".".join(["nbla", *parts])
