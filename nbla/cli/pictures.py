"""plot_series, plot_timer and draw_graph."""

from __future__ import annotations

import argparse
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import nbla.functions as F
from nbla.base.extras import import_extra
from nbla.cli import _options
from nbla.cli._checkpoint import REPORT, read_report
from nbla.cli._graphs import activated, read_config
from nbla.cli._output import made_folder
from nbla.formats import atomic_write, blaming
from nbla.monitors import records
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import named
from nbla.parameters.registry import get_parameters


def _plot_arguments(parser: argparse.ArgumentParser, files: str) -> None:
    add = parser.add_argument
    add("infile", nargs="+", help=files)
    add("-l", "--label", action="append", help="a curve's name in the legend; once for each file")
    add("-o", "--outfile", help="the picture to write; without it, a window opens")
    add("-x", "--xlabel", help="the caption of the x axis")
    add("-y", "--ylabel", help="the caption of the y axis")
    add("-t", "--title", help="the caption of the plot")
    add("-T", "--ylim-max", type=float, help="the top of the plot")
    add("-B", "--ylim-min", type=float, help="its bottom")
    add("-R", "--xlim-max", type=float, help="its right end")
    add("-L", "--xlim-min", type=float, help="its left end")


def plot_series_arguments(parser: argparse.ArgumentParser) -> None:
    _plot_arguments(parser, f"a .series.txt file for each curve, or the output folder or {REPORT} of train")


def plot_timer_arguments(parser: argparse.ArgumentParser) -> None:
    _plot_arguments(parser, "a file for each curve")
    parser.add_argument("-e", "--elapsed", action="store_true", help="plot the time since the start")
    parser.add_argument("-u", "--time-unit", default="s", choices=("s", "m", "h", "d"), help="of the y axis")


def _plot(args: argparse.Namespace, draw: Callable[[str], list[str] | None]) -> None:
    """``draw`` gives the names of the curves that it drew, or None for one without a name."""
    if args.label and len(args.label) != len(args.infile):
        raise ValueError(
            f"expected a --label for each of the {len(args.infile)} files, got {len(args.label)}"
        )
    pyplot = import_extra("matplotlib.pyplot", "plot", "plotting")
    with pyplot.rc_context({"text.parse_math": False}):  # A dollar sign in a caption is a dollar sign.
        figure, axes = pyplot.subplots()
        try:
            legend, has_names = [], False
            for path, label in zip(args.infile, args.label or args.infile, strict=True):
                names = draw(path)
                prefix = f"{label}: " if args.label or len(args.infile) > 1 else ""
                legend += [prefix + name for name in names] if names else [label]
                has_names |= bool(names)
            axes.set(xlabel=args.xlabel, ylabel=args.ylabel, title=args.title)
            axes.set(xlim=(args.xlim_min, args.xlim_max), ylim=(args.ylim_min, args.ylim_max))
            if args.label or has_names:
                axes.legend(axes.lines, legend)
            if args.outfile:
                with atomic_write(args.outfile) as stream:
                    figure.savefig(stream, format=Path(args.outfile).suffix[1:] or "png")
            elif figure.canvas.required_interactive_framework is None:
                raise RuntimeError("there is no display for a window; pass --outfile to write a picture")
            else:
                pyplot.show()
        finally:
            pyplot.close(figure)


def _draw_series(name: str) -> list[str] | None:
    path = Path(name)
    if not path.is_dir() and path.suffix not in (".yml", ".yaml"):
        records.plot_series(name)
        return None
    series = read_report(path / REPORT if path.is_dir() else path)
    pyplot = import_extra("matplotlib.pyplot", "plot", "plotting")
    for values in series.values():  # The report counts epochs from 0, and the log from 1.
        pyplot.plot([epoch + 1 for epoch in values], list(values.values()), marker=".")
    return list(series)


def plot_series(args: argparse.Namespace) -> None:
    _plot(args, _draw_series)


def plot_timer(args: argparse.Namespace) -> None:
    _plot(args, lambda path: records.plot_time_elapsed(path, args.elapsed, args.time_unit))


def draw_graph_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", help="a model file")
    add("-o", "--output-dir", default=".", help="the folder for the pictures, one for each network")
    add("-n", "--network", action=_options.Distinct, help="a network to draw; by default all")
    add(
        "-f",
        "--format",
        default="pdf",
        help="a format of Graphviz, such as png; gv needs no Graphviz program",
    )


def draw_graph(args: argparse.Namespace) -> None:
    from nbla.monitors.viewers import SimpleGraph

    model = read_config(args.input, None, "network")
    chosen = [named(model.proto.network, name, "network") for name in args.network or ()]
    if args.format != "gv" and shutil.which("dot") is None:
        raise RuntimeError(
            "drawing needs Graphviz's program dot; install it, or pass --format gv for the source"
        )
    with activated(model):
        for network in chosen or model.proto.network:
            with blaming(f"network {network.name!r}"):
                resolved = ResolvedNetwork(network)
                variables = resolved.build(get_parameters(grad_only=False))
            ends = [variables[name] for name in resolved.outputs()]
            if not ends:
                raise ValueError(f"the network '{network.name}' has no functions to draw")
            end = ends[0] if len(ends) == 1 else F.sink(*ends)
            graph = SimpleGraph(args.format, verbose=True).create_graphviz_digraph(end)
            picture = graph.source.encode() if args.format == "gv" else graph.pipe()
            stem = re.sub(r"[^\w-]", "_", network.name)  # A name in a file must not choose the folder.
            path = made_folder(args.output_dir) / f"{stem}.{args.format}"
            with atomic_write(path) as stream:
                stream.write(picture)
            print(f"Wrote {path}")
