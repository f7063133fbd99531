"""The protobuf messages of model files, such as ``NNablaProtoBuf``, ``Network`` and ``Optimizer``.

The classes are made on import from ``nbla/formats/nnabla.proto``. Unlike the output of protoc, they suit
whichever release of protobuf is installed.
"""

import re
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

_FIELD = re.compile(r"(repeated )?(?:map<(\w+), (\w+)>|(\w+)) (\w+) = (\d+);")


def _add_field(message: DescriptorProto, kind: str, name: str, number: int, repeated: bool = False) -> Any:
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
    if kind.islower():
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
    return field


def _add_map_entry(message: DescriptorProto, name: str, key: str, value: str) -> str:
    """A map is a list of entries, whose message is named after the field."""
    entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
    entry.options.map_entry = True
    _add_field(entry, key, "key", 1)
    _add_field(entry, value, "value", 2)
    return f"{message.name}.{entry.name}"


def _describe(schema: str) -> FileDescriptorProto:
    file = FileDescriptorProto(name="nnabla.proto", syntax="proto3")
    in_oneof = False
    for line in map(str.strip, schema.splitlines()):
        if line.startswith("message "):
            message = file.message_type.add(name=line.split()[1])
        elif line.startswith("oneof "):
            message.oneof_decl.add(name=line.split()[1])
            in_oneof = True
        elif line == "}":
            in_oneof = False
        elif declaration := _FIELD.fullmatch(line):
            repeated, key, value, kind, name, number = declaration.groups()
            kind = kind or _add_map_entry(message, name, key, value)
            field = _add_field(message, kind, name, int(number), bool(repeated or key))
            if in_oneof:
                field.oneof_index = len(message.oneof_decl) - 1
        elif line and not line.startswith(("//", "syntax ")):
            raise ValueError(f"nnabla.proto: cannot read {line!r}")
    return file


# A pool of its own, because the messages have no package and names such as Shape.
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(_describe(resources.files("nbla.formats").joinpath("nnabla.proto").read_text("utf-8")))
DESCRIPTOR = _POOL.FindFileByName("nnabla.proto")


def __getattr__(name: str) -> Any:
    if name not in DESCRIPTOR.message_types_by_name:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
    return globals()[name]
