"""Fetch files once, and keep them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import urlsplit

from nbla.base.config import show_progress
from nbla.base.logger import logger
from nbla.formats import atomic_write

TIMEOUT = 60.0
"""Seconds to wait for a server that has fallen silent."""


def get_data_home() -> str:
    """The folder ``~/nnabla_data``, which is made if need be."""
    folder = os.path.expanduser(os.path.join("~", "nnabla_data"))
    os.makedirs(folder, exist_ok=True)
    return folder


@contextmanager
def _naming(url: str) -> Iterator[None]:
    """Put the address into the message of a failure of the network."""
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError

    try:
        yield
    except HTTPError as error:
        error.msg = f"{error.msg} ({url})"
        raise
    except (OSError, HTTPException) as error:
        raise URLError(f"cannot download {url}: {getattr(error, 'reason', error)}") from error


def fetch(url: str, stream: IO[bytes], progress: bool = False, timeout: float = TIMEOUT) -> None:
    """Write all that is at ``url`` to ``stream``, or raise."""
    from urllib.request import urlopen

    from tqdm import tqdm

    with _naming(url):
        response = urlopen(url, timeout=timeout)
    length = response.headers.get("Content-Length", "")
    total = int(length) if length.isdecimal() else None
    received = 0
    with response, tqdm(total=total, unit="B", unit_scale=True, disable=not progress) as bar:
        while True:
            with _naming(url):
                block = response.read1(2**20)
                if not block and total is not None and received < total:
                    raise ConnectionError(f"the connection ended after {received} of {total} bytes")
            if not block:
                return
            received += stream.write(block)
            bar.update(len(block))


def download(
    url: str,
    output_file: str | os.PathLike[str] | None = None,
    open_file: bool = True,
    allow_overwrite: bool = False,
    *,
    timeout: float = TIMEOUT,
) -> Any:
    """Fetch ``url`` unless the file is already there. It appears whole or not at all.

    Args:
        output_file: By default the last part of the address, in `get_data_home`.
        open_file: Return the file, open for reading bytes, rather than None.
        allow_overwrite: Fetch it even if it is there.
        timeout: Seconds to wait for a server that has fallen silent.
    """
    if output_file is None:
        name = posixpath.basename(url)
        if name in ("", ".", "..") or "\\" in name or not urlsplit(url).path:
            raise ValueError(f"the address {url} does not end in a file name; pass output_file")
        output_file = os.path.join(get_data_home(), name)
    if allow_overwrite or not os.path.exists(output_file):
        logger.info("Downloading %s to %s", url, output_file)
        os.makedirs(os.path.dirname(os.path.abspath(output_file)), exist_ok=True)
        with atomic_write(output_file) as stream:
            fetch(url, stream, show_progress(), timeout)
    return open(output_file, "rb") if open_file else None
