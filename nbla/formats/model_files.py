"""A `ModelContent` to and from a file, in the format that its suffix names."""

from collections.abc import Callable, Iterable, Mapping

from nbla.formats import Message, Target, atomic_write, choose_suffix, nnp, reading
from nbla.formats.model import ModelContent
from nbla.formats.suffixes import SUFFIXES, TEXT_SUFFIXES


def _keep_last_namesakes(proto: Message) -> None:
    for entries in (proto.network, proto.dataset, proto.optimizer, proto.monitor, proto.executor):
        last = {entry.name: index for index, entry in enumerate(entries)}
        for index in reversed(range(len(entries))):
            if last[entries[index].name] != index:
                del entries[index]


def read_model(
    targets: Iterable[Target],
    extension: str | None = None,
    other_formats: Mapping[str, Callable[[Target], ModelContent]] = {},
) -> ModelContent:
    """What several files hold together. Where names meet, the later file wins.

    Args:
        other_formats: By suffix, the readers of formats that have to be translated.
    """
    model = ModelContent()
    for target in targets:
        suffix = choose_suffix(target, extension, (*SUFFIXES, *other_formats))
        if suffix in other_formats:
            model.add_model(other_formats[suffix](target))
            continue
        with reading(target, suffix in TEXT_SUFFIXES) as stream:
            if suffix == ".nnp":
                nnp.read(stream, model)
            else:
                model.read(stream, suffix)
    _keep_last_namesakes(model.proto)
    return model


def write_model(
    target: Target,
    extension: str | None,
    model: ModelContent,
    parameter_format: str = ".h5",
    state_format: str = ".h5",
) -> None:
    """Write a file atomically. The last two arguments choose the formats within an ``.nnp``."""
    suffix = choose_suffix(target, extension, SUFFIXES)
    with atomic_write(target, suffix in TEXT_SUFFIXES) as stream:
        if suffix == ".nnp":
            nnp.write(stream, model, parameter_format, state_format)
        else:
            model.write(stream, suffix)
