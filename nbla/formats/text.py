"""Text as editors save it."""

import codecs
from collections.abc import Iterator
from contextlib import suppress

from nbla.formats import FormatError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CODE_PAGES = ("cp1252", "cp932", "gbk", "cp949", "cp950", "cp1250", "cp1251", "cp1253", "cp1254", "cp850")


def decodings(content: bytes) -> Iterator[str]:
    """The file's text; or, if it is not Unicode, its text in each code page that it could be in."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None)
    if encoding is None and 0 in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding is not None:
            raise FormatError(f"byte {error.start} is not valid {encoding}; is the file cut short?") from None
    else:
        yield text
        return
    for code_page in _CODE_PAGES:
        with suppress(UnicodeDecodeError):
            yield content.decode(code_page)
