""".nnp files: zip archives of a version, a network, parameters and solver states.

Members are read into memory or into an unnamed temporary file, so their names never become paths.
"""

from __future__ import annotations

import io
import os
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from nbla.formats import FormatError, Message, messages, states
from nbla.formats.model import VERSION, ModelContent
from nbla.formats.suffixes import SUFFIXES

MAX_MEMBERS = 10_000
# The unpacked size may be FREE_BYTES, plus MAX_EXPANSION times the size of the archive.
FREE_BYTES = 256 * 2**20
MAX_EXPANSION = 100

_IN_MEMORY_BYTES = 64 * 2**20
_VERSION_MEMBER = "nnp_version.txt"
_PROTOBUF_STATES = "optimizer.protobuf.optimizer"


def _h5_states_name(optimizer: Message) -> str:
    return f"{optimizer.name}_{optimizer.solver.type}_optimizer.h5.optimizer"


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile and its decompressors raise a dozen kinds.
        raise FormatError(f"it is cut short, damaged or not a zip archive ({error})") from error


def _members(archive: zipfile.ZipFile, file_size: int) -> list[zipfile.ZipInfo]:
    members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise FormatError(f"it has {len(members)} members, and the limit is {MAX_MEMBERS}")
    unpacked, limit = sum(member.file_size for member in members), FREE_BYTES + MAX_EXPANSION * file_size
    if unpacked > limit:
        raise FormatError(f"it unpacks to {unpacked} bytes, and the limit for a file of its size is {limit}")
    # macOS adds "._NAME" beside each file that it packs.
    return [member for member in members if not posixpath.basename(member.filename).startswith("._")]


@contextmanager
def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """A seekable copy of a member, which has passed its checksum."""
    with io.BytesIO() if member.file_size <= _IN_MEMORY_BYTES else tempfile.TemporaryFile() as copy:
        try:
            with _as_damage(), archive.open(member) as source:
                shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy
        except FormatError as error:
            raise FormatError(f"in {member.filename}: {error}") from error.__cause__


def _read_states(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], model: ModelContent) -> None:
    owners = {_h5_states_name(optimizer): optimizer.name for optimizer in model.proto.optimizer}
    for member in members:
        name = member.filename if member.filename in owners else posixpath.basename(member.filename)
        with _unpacked(archive, member) as stream:
            if name.endswith(".protobuf.optimizer"):
                content = ModelContent()
                content.read(stream, ".protobuf")
                model.states.update(content.states)
            elif name in owners:
                model.states[owners[name]] = states.read_states(stream, ".h5")


def read(stream: IO[bytes], model: ModelContent) -> None:
    """Add the content of an archive to ``model``."""
    file_size = stream.seek(0, os.SEEK_END)
    if file_size == 0:
        raise FormatError("the file is empty")
    with _as_damage():
        archive = zipfile.ZipFile(stream)
    with archive:
        members = [(posixpath.splitext(m.filename)[1].lower(), m) for m in _members(archive, file_size)]
        parts = [(suffix, member) for suffix, member in members if suffix in SUFFIXES and suffix != ".nnp"]
        if not parts:
            raise FormatError("the archive holds neither a network nor parameters")
        for suffix, member in parts:
            with _unpacked(archive, member) as content:
                model.read(content, suffix)
        _read_states(archive, [member for suffix, member in members if suffix == ".optimizer"], model)
        for suffix, member in members:
            if suffix == ".json":
                with _unpacked(archive, member) as content:
                    model.attachments[member.filename] = content.read()


@contextmanager
def _new_member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    with io.BytesIO() as content:  # HDF5 seeks as it writes, which a member cannot.
        yield content
        with content.getbuffer() as view:
            archive.writestr(name, view)


def _write_states(archive: zipfile.ZipFile, model: ModelContent, state_format: str) -> None:
    optimizers = [optimizer for optimizer in model.proto.optimizer if optimizer.name in model.states]
    if state_format == ".h5":
        for optimizer in optimizers:
            with _new_member(archive, _h5_states_name(optimizer)) as member:
                states.write_states(member, ".h5", model.states[optimizer.name])
    elif optimizers:
        content = ModelContent(messages.NNablaProtoBuf(optimizer=optimizers), states=model.states)
        with _new_member(archive, _PROTOBUF_STATES) as member:
            content.write(member, ".protobuf")


def write(stream: IO[bytes], model: ModelContent, parameter_format: str, state_format: str) -> None:
    for content, suffix in (("parameters", parameter_format), ("solver states", state_format)):
        if suffix not in (".h5", ".protobuf"):
            raise ValueError(f"an .nnp holds {content} as '.h5' or '.protobuf', got {suffix!r}")
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_VERSION_MEMBER, f"{VERSION}\n")
        with _new_member(archive, "network.nntxt") as member:
            ModelContent(model.proto).write(member, ".nntxt")
        with _new_member(archive, f"parameter{parameter_format}") as member:
            ModelContent(parameters=model.parameters).write(member, parameter_format)
        _write_states(archive, model, state_format)
        for name, attachment in model.attachments.items():
            archive.writestr(name, attachment)
