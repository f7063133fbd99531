"""The logger that the library and its users' programs share."""

import logging
import sys

log_console_level = logging.INFO
log_console_format = "%(asctime)s [%(name)s][%(levelname)s]: %(message)s"


class _Console(logging.Handler):
    """Writes to standard error, unless the program has given the root logger a handler of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if logging.getLogger().handlers:
            return
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


_console = _Console()
_console.setFormatter(logging.Formatter(log_console_format))

logger = logging.getLogger("nnabla")
logger.setLevel(log_console_level)
logger.addHandler(_console)
