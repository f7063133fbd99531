"""Text as editors save it."""

from typing import NamedTuple

from nbla.formats import FormatError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "gbk", "cp949", "cp950")


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(content: bytes) -> Decoded:
    """A file's text, in the encoding that chardet takes it to be in."""
    import chardet

    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
    )
    encoding = found["encoding"] or "utf-8"  # It names none for text with control characters.
    try:
        return Decoded(content.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        raise FormatError(
            f"byte {error.start} is not valid {encoding}; if the file is not cut short, save it as UTF-8"
        ) from None
