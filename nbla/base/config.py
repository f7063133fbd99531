"""Settings from ``~/.nnabla`` and ``./nnabla.conf``, which programs may also change with ``set``."""

import configparser
import os

_DEFAULTS = {
    "LOG": {"log_console_level": "INFO"},
    "DATA_ITERATOR": {
        "cache_file_format": ".npy",
        "cache_file_cache_num_of_threads": "4",
        "data_source_buffer_max_size": str(2**30),
        "data_source_file_cache_location": "",
        "data_source_file_cache_num_of_threads": "10",
        "data_source_file_cache_size": "100",
    },
    "MISC": {"misc_show_progress": "True", "nnp_param_format": ".h5"},
    "CALLBACK": {"util_callback_module": ""},
    "CHECKPOINT": {"optimizer_interval": "5"},
}

nnabla_config = configparser.RawConfigParser()
nnabla_config.read_dict(_DEFAULTS)
nnabla_config.read([os.path.expanduser("~/.nnabla"), "nnabla.conf"], encoding="utf-8-sig")


def data_setting(name: str, minimum: int) -> int:
    """A whole number from the section DATA_ITERATOR."""
    text = str(nnabla_config.get("DATA_ITERATOR", name)).strip()
    if not text.isdecimal() or int(text) < minimum:
        raise ValueError(f"the setting {name} must be a whole number of at least {minimum}, got {text!r}")
    return int(text)


def show_progress() -> bool:
    """Whether downloads and caches show a progress bar."""
    return nnabla_config.getboolean("MISC", "misc_show_progress")
