"""Record values, times and images while training, and plot the records.

The files have nnabla 1.39's formats. Each monitor also logs a line, unless ``verbose=False``. Spaces in its
name become hyphens. A new monitor empties the text file of an earlier one with the same name.
"""

from __future__ import annotations

import math
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla._core import as_integer
from nbla.base.extras import import_extra
from nbla.base.logger import logger
from nbla.formats import FormatError, reading
from nbla.graph.types import Tensor, data_of

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_HALF_A_LEVEL = 0.5 / 255  # Clipping so little changes no pixel.


class Monitor:
    """The folder that the other monitors write into. It is made if need be."""

    def __init__(self, save_path: str | os.PathLike[str]) -> None:
        self._save_path = os.fspath(save_path)
        os.makedirs(self._save_path or os.curdir, exist_ok=True)

    @property
    def save_path(self) -> str:
        """The folder."""
        return self._save_path


def _array(value: Tensor | ArrayLike) -> NDArray[Any]:
    return data_of(value).get_data("r") if isinstance(value, Tensor) else np.asarray(value)


def _path(monitor: Monitor, name: str) -> str:
    """Where a record goes. A slash in its name makes a folder, which stays inside the monitor's."""
    name = name.replace(" ", "-")
    if sys.platform == "win32":  # A colon would name a drive, or a hidden stream of another file.
        name = re.sub(r'[:*?"<>|]', "-", name.replace("\\", "/"))
    parts = [part for part in name.split("/") if part not in ("", os.pardir)]
    return os.path.join(monitor.save_path, *parts)


class _Record:
    """A text file that gains a line whenever the index has moved on by ``interval``."""

    def __init__(self, name: str, monitor: Monitor | None, interval: int, verbose: bool, suffix: str) -> None:
        self.name = name
        self.interval = interval
        self.verbose = verbose
        self.flush_at = -1
        self._path = None if monitor is None else os.path.abspath(_path(monitor, name + suffix))
        if self._path is not None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            open(self._path, "w").close()

    def _write(self, index: int, line: str, message: str) -> None:
        self.flush_at = index
        if self.verbose:
            logger.info("iter=%s {%s}=%s", index, self.name, message)
        if self._path is not None:
            with open(self._path, "a") as stream:
                stream.write(f"{index} {line}\n")


class MonitorSeries(_Record):
    """Writes the index and the mean of the values since the last line to ``<name>.series.txt``."""

    def __init__(
        self, name: str, monitor: Monitor | None = None, interval: int = 1, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".series.txt")
        self._total, self._count = 0.0, 0

    def add(self, index: int, value: Tensor | ArrayLike) -> None:
        """Take the value of step ``index``. Each element of an array counts as one value."""
        values = _array(value)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"MonitorSeries '{self.name}' takes numbers, got {value!r:.80}")
        self._total += float(values.sum(dtype=np.float64))
        self._count += values.size
        if index - self.flush_at >= self.interval:
            mean = self._total / self._count if self._count else math.nan
            self._total, self._count = 0.0, 0
            self._write(index, f"{mean:g}", str(mean))


class MonitorTimeElapsed(_Record):
    """Writes the index, an interval's seconds and steps, and all seconds so far to ``<name>.timer.txt``."""

    def __init__(
        self, name: str, monitor: Monitor | None = None, interval: int = 100, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".timer.txt")
        self._start = self._lap = time.perf_counter()

    def add(self, index: int) -> None:
        """Note that step ``index`` has ended."""
        steps = index - self.flush_at
        if steps >= self.interval:
            now = time.perf_counter()
            lap, total = now - self._lap, now - self._start
            self._lap = now
            self._write(index, f"{lap} {steps} {total}", f"{lap}[sec/{steps}iter] {total}[sec]")


class MonitorImage:
    """Saves the first images of a batch as ``<name>/<index>-<n>.png``, at index 0 and every ``interval``.

    Args:
        normalize_method: Maps the batch into [0, 1], or to uint8. By default its own range is stretched.
    """

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        interval: int = 1000,
        verbose: bool = True,
        num_images: int = 16,
        normalize_method: Callable[[NDArray[Any]], ArrayLike] | None = None,
    ) -> None:
        self.name = name
        self.interval = interval
        self.verbose = verbose
        self.num_images = as_integer(num_images, "num_images")
        self.normalize_method = normalize_method or self.default_normalize_method
        self.save_dir = _path(monitor, name)
        os.makedirs(self.save_dir, exist_ok=True)

    def default_normalize_method(self, x: NDArray[Any]) -> NDArray[Any]:
        """Stretch the range of the finite values to [0, 1]."""
        x = x.astype(np.result_type(x.dtype if x.dtype.kind == "f" else float, np.float32))
        finite = x[np.isfinite(x)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        return np.asarray((x - low) / (high - low or 1))

    def _images(self, var: Tensor | ArrayLike) -> NDArray[Any]:
        """The images as (count, channels, height, width), in [0, 1] or as uint8."""
        batch = _array(var)
        images = np.asarray(self.normalize_method(batch[: self.num_images].copy())) if batch.ndim else batch
        if images.ndim == 3:
            images = images[:, None]
        if images.ndim != 4 or not 1 <= images.shape[1] <= 4:
            raise ValueError(
                f"the monitor '{self.name}' takes images as (batch, 1 to 4 channels, height, width), "
                f"got {images.shape}"
            )
        if images.dtype != np.uint8:
            if not np.isfinite(images).all():
                logger.warning("The images of {%s} hold NaN or infinities, drawn black or white.", self.name)
                images = np.nan_to_num(images, posinf=1, neginf=0)
            if images.min() < -_HALF_A_LEVEL or images.max() > 1 + _HALF_A_LEVEL:
                raise ValueError(
                    f"the normalize_method of the monitor '{self.name}' must give uint8 or values in [0, 1], "
                    f"got [{images.min():g}, {images.max():g}]; scale or clip them there"
                )
            images = images.clip(0, 1)
        if images.shape[1] == 2:
            blue = np.full_like(images[:, :1], 255 if images.dtype == np.uint8 else 1)
            images = np.concatenate([images, blue], axis=1)
        return images

    def _save(self, stem: str, images: NDArray[Any]) -> str:
        """Write the files, and say where they are."""
        from nbla.data.images import imsave

        for number, image in enumerate(images):
            imsave(f"{stem}-{number:03d}.png", image, channel_first=True)
        return f"are written to {stem}-*.png"

    def add(self, index: int, var: Tensor | ArrayLike) -> None:
        """Save the images of ``var``, (batch, channels, height, width), if step ``index`` is due."""
        if self.interval < 1 or self.num_images < 1:
            raise ValueError(
                f"interval and num_images must be at least 1, got {self.interval} and {self.num_images}"
            )
        if index == 0 or (index + 1) % self.interval == 0:
            where = self._save(os.path.join(self.save_dir, f"{int(index):06d}"), self._images(var))
            if self.verbose:
                logger.info("iter=%s {%s} %s.", index, self.name, where)


class MonitorImageTile(MonitorImage):
    """Like `MonitorImage`, but saves one sheet of images as ``<name>/<index>.png``."""

    def _save(self, stem: str, images: NDArray[Any]) -> str:
        from nbla.data.images import imsave

        imsave(f"{stem}.png", tile_images(images))
        return f"is written to {stem}.png"


def tile_images(data: ArrayLike, padsize: int = 1, padval: float = 0) -> NDArray[Any]:
    """Lay out (count, channels, height, width) on a square grid, as (height, width, channels).

    Each image gets ``padsize`` pixels of ``padval`` below and to its right. A single channel loses its axis.
    """
    images = np.asarray(data)
    if images.ndim != 4 or not images.size:
        raise ValueError(f"tile_images: data must be (count, channels, height, width), got {images.shape}")
    padsize = as_integer(padsize, "tile_images: padsize")
    side = math.isqrt(len(images) - 1) + 1
    padding = [(0, side * side - len(images)), (0, 0), (0, padsize), (0, padsize)]
    images = np.pad(images, padding, constant_values=padval)
    _, channels, height, width = images.shape
    grid = images.reshape(side, side, channels, height, width).transpose(0, 3, 1, 4, 2)
    sheet = grid.reshape(side * height, side * width, channels)
    return sheet[..., 0] if channels == 1 else sheet


def _read_record(filename: str | os.PathLike[str], columns: int) -> NDArray[np.float64]:
    rows = []
    with reading(filename) as stream:
        for number, line in enumerate(stream.read().decode("utf-8-sig", "replace").splitlines(), start=1):
            if not line.strip():
                continue
            try:
                rows.append(np.array(line.split(), np.float64).reshape(columns))
            except ValueError:
                raise FormatError(f"line {number} must hold {columns} numbers, got {line[:80]!r}") from None
    return np.reshape(rows, (-1, columns))


def _plot(x: ArrayLike, y: ArrayLike, plot_kwargs: Mapping[str, Any] | None) -> None:
    import_extra("matplotlib.pyplot", "plot", "plotting").plot(x, y, **(plot_kwargs or {}))


def plot_series(filename: str | os.PathLike[str], plot_kwargs: Mapping[str, Any] | None = None) -> None:
    """Draw a ``.series.txt`` on matplotlib's current axes."""
    record = _read_record(filename, 2)
    _plot(record[:, 0], record[:, 1], plot_kwargs)


def plot_time_elapsed(
    filename: str | os.PathLike[str],
    elapsed: bool = False,
    unit: str = "s",
    plot_kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Draw a ``.timer.txt``: the time of each interval, or with ``elapsed`` the time since the start."""
    if unit not in _SECONDS_IN:
        raise ValueError(f"plot_time_elapsed: unit must be one of {', '.join(_SECONDS_IN)}, got {unit!r}")
    record = _read_record(filename, 4)
    _plot(record[:, 0], record[:, 3 if elapsed else 1] / _SECONDS_IN[unit], plot_kwargs)
