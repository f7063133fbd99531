"""The version that programs see."""

API_VERSION = "1.39.0"
"""The level of nnabla's API, which programs compare. The package's own version is in its metadata."""
