"""Write docs/onnx-ops.md from the converters. A test checks that it is current."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import onnx

from nbla.networks.functions import portable_ops
from nbla.onnx._export.support import exported_functions
from nbla.onnx._export.translator import CONVERTERS
from nbla.onnx._import.registry import MICROSOFT, foreign_ops, supported_ops

PAGE = Path(__file__).parents[1] / "docs" / "onnx-ops.md"


def _import_section() -> Iterator[str]:
    supported = supported_ops()
    known = sorted({(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()})
    version = ".".join(onnx.__version__.split(".")[:2])
    yield "## Import\n"
    yield f"{len(supported)} of the {len(known)} ops of onnx {version}."
    yield "A function body is ONNX's own definition of an op.\n"
    yield "| Op | Imported by |\n|---|---|"
    for domain, name in known:
        label = f"{name} ({domain})" if domain else name
        yield f"| {label} | {supported.get((domain, name), '**not imported**')} |"
    names = ", ".join(name for _, name in foreign_ops())
    yield f"\nOf ONNX Runtime's own ops, nearly all in the domain `{MICROSOFT}`, these are imported: {names}."


def _export_section() -> Iterator[str]:
    exported, functions = exported_functions(), portable_ops()
    yield "\n## Export\n"
    yield f"{len(exported)} of the {len(functions)} functions."
    yield "An expansion is the ops that nbla computes a function with.\n"
    yield "| Function | Exported by | Limit |\n|---|---|---|"
    for kind, op in sorted(functions.items(), key=lambda entry: entry[1].function_name):
        way = (
            "**not exported**" if kind not in exported else "converter" if kind in CONVERTERS else "expansion"
        )
        yield f"| `{op.function_name}` | {way} | {exported.get(kind, '')} |"


def page() -> str:
    head = (
        "# ONNX ops\n\n`python build_tools/onnx_tables.py` writes this page. [ONNX](onnx.md) is the manual.\n"
    )
    return "\n".join([head, *_import_section(), *_export_section(), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
