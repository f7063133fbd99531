"""How a program tells Neural Network Console, or a callback, how far it is."""

from collections.abc import Callable

from nbla.cli._output import ProgressFile

_file: ProgressFile | None = None
_callback: Callable[[str | None, float], object] | None = None


def configure_progress(
    file_name: str | None, cb: Callable[[str | None, float], object] | None = None
) -> None:
    """Choose the file that `progress` writes and the function that it calls. Either may be None."""
    global _file, _callback
    _file, _callback = None if file_name is None else ProgressFile(file_name), cb
    progress(None)


def progress(state: str | None, progress: float = 0.0) -> None:
    """Report that the fraction ``progress`` of the work named ``state`` is done. None ends the report."""
    if _file is not None:
        if state is None:
            _file.clear()
        else:
            _file.report(state, progress)
    if _callback is not None:
        _callback(state, progress)
