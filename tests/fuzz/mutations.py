"""Random changes to a protobuf message and to a text file. Each takes a random.Random."""

import contextlib

INTEGERS = [
    *range(-2, 6),
    15,
    16,
    17,
    33,
    255,
    1 << 16,
    1 << 24,
    2**31 - 1,
    1 << 32,
    1 << 62,
    -(1 << 31),
    -(1 << 63),
]
REALS = [0.0, 1.0, -1.0, 0.5, 1e-40, 1e9, -1e9, 3e38, float("inf"), float("-inf"), float("nan")]
TOKENS = [
    *(mark.encode() for mark in ',;|\t\n\r" #:.-+eE\\\0'),
    *(b"__", b"__0", b"__99999999999", b'""', b"\r\n", b"nan", b"inf", b"1e999", b"1,234", b"1.234", b"0x1f"),
    *(
        b"\xff\xfe",
        b"\xef\xbb\xbf",
        b"\xe9",
        "\u00a0".encode(),
        "\u0663".encode(),
        "\u00b2".encode(),
        b"9" * 5000,
    ),
    *(b"matrix.csv", b"matrix.npy", b"data.csv", b".png", b".wav", b"sep=;\n"),
]


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def _places(message):
    """Each field that is set, at any depth, with its message."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type and not _is_map(field):
            for inner in value if field.is_repeated else [value]:
                yield from _places(inner)


def _changed(value, texts, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([*INTEGERS, *[value - 1, value + 1] * 6])
    if isinstance(value, float):
        return rng.choice(REALS)
    if isinstance(value, bytes):
        return mutate_bytes(value, rng)
    # Names refer to each other, so most new texts are old ones.
    return rng.choice([*texts, "", value[:-1], value + "{", value + "[0]"])


def _change_list(entries, field, texts, rng):
    index, choice = rng.randrange(len(entries) or 1), rng.random()
    if entries and choice < 0.25:
        del entries[index]
    elif entries and choice < 0.35:
        entries.reverse()
    elif field.message_type:
        added = entries.add()
        if choice < 0.9:
            added.CopyFrom(entries[index])
    elif not entries or choice < 0.5:
        entries.append(_changed(entries[index] if entries else 0, texts, rng))
    else:
        entries[index] = _changed(entries[index], texts, rng)


def mutate_message(root, rng, words=()):
    """Changes one field. ``words`` are further texts that mean something to the reader."""
    places = list(_places(root)) or [(root, root.DESCRIPTOR.fields[0])]
    texts = [getattr(m, f.name) for m, f in places if f.type == f.TYPE_STRING and not f.is_repeated]
    texts += rng.sample(words, min(len(words), len(texts)))
    message, field = rng.choice(places)
    if rng.random() < 0.2:
        field = rng.choice(message.DESCRIPTOR.fields)
    if _is_map(field):
        return message.ClearField(field.name)
    value = getattr(message, field.name)
    with contextlib.suppress(TypeError, ValueError):  # The field cannot hold the new value.
        if field.is_repeated:
            _change_list(value, field, texts, rng)
        elif rng.random() < 0.1 or (field.message_type and message.HasField(field.name)):
            message.ClearField(field.name)
        elif field.message_type:
            value.SetInParent()
        else:
            setattr(message, field.name, _changed(value, texts, rng))


def mutate_bytes(content, rng):
    start = rng.randint(0, len(content))
    end = start + rng.choice([0, 0, 1, 1, 2, 8])
    other = rng.randint(0, len(content))
    inserted = rng.choice(
        [b"", rng.randbytes(1), content[other : other + rng.randrange(30)], *rng.sample(TOKENS, 3)]
    )
    return content[:start] + inserted + content[end:]
