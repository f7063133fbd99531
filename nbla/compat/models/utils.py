"""Where the models' files are kept, and where they come from."""

import os

from nbla.data.download import get_data_home

_URL_BASE = "https://nnabla.org/pretrained-models/nnp_models/"


def get_model_home() -> str:
    """The folder ``~/nnabla_data/nnp_models``, which is made if need be."""
    folder = os.path.join(get_data_home(), "nnp_models")
    os.makedirs(folder, exist_ok=True)
    return folder


def get_model_url_base_from_env() -> str | None:
    """The address in ``NNABLA_MODELS_URL_BASE``, or None."""
    return os.environ.get("NNABLA_MODELS_URL_BASE") or None


def get_model_url_base() -> str:
    """The address in ``NNABLA_MODELS_URL_BASE``, or else Sony's."""
    return get_model_url_base_from_env() or _URL_BASE
