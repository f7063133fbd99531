"""Write docs/onnx-ops.md from the converters. A test checks that it is current."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from nbla.networks.functions import portable_ops
from nbla.onnx._export.support import exported_functions
from nbla.onnx._import.registry import MICROSOFT, foreign_ops, supported_ops

PAGE = Path(__file__).parents[1] / "docs" / "onnx-ops.md"
LINE_WIDTH = 140


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", LINE_WIDTH, break_on_hyphens=False) + "\n"


def _by_domain(ops: Iterable[tuple[str, str]]) -> Iterator[str]:
    for domain, named in itertools.groupby(sorted(ops), key=lambda op: op[0]):
        yield f"`{domain or 'ai.onnx'}`: " + _listed(name for _, name in named)


def _import_section() -> Iterator[str]:
    supported = supported_ops()
    known = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    version = ".".join(onnx.__version__.split(".")[:2])
    yield "## Import\n"
    yield f"nbla imports {len(supported)} of the {len(known)} ops of onnx {version}: **all but these**.\n"
    yield from _by_domain(known - supported)
    yield f"Of ONNX Runtime's own ops, nearly all in the domain `{MICROSOFT}`, **only these** are imported.\n"
    yield _listed(sorted(name for _, name in foreign_ops()))


def _export_section() -> Iterator[str]:
    exported = exported_functions()
    names = dict(sorted((op.function_name, kind) for kind, op in portable_ops().items()))
    yield "## Export\n"
    yield f"nbla exports {len(exported)} of nnabla's {len(names)} functions: **all but these**.\n"
    yield _listed(f"`{name}`" for name, kind in names.items() if kind not in exported)
    yield "| Function | Limit |\n|---|---|"
    yield from (f"| `{name}` | {exported[kind]} |" for name, kind in names.items() if exported.get(kind))


def page() -> str:
    head = (
        "# ONNX ops\n\n`python build_tools/onnx_tables.py` writes this page. [ONNX](onnx.md) is the manual.\n"
    )
    return "\n".join([head, *_import_section(), *_export_section(), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
