"""The parts of the source depend on each other in one direction only, as docs/architecture.md says."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Lowest first. Each layer may include itself and those before it.
CPP_LAYERS = [
    ["src/cpp/core/"],
    ["src/cpp/formulas/"],
    ["src/cpp/kernels/"],
    ["src/cpp/ops/base/"],
    ["src/cpp/ops/"],
    ["src/cpp/graph/"],
    ["src/cpp/exec/"],
    ["src/cpp/solvers/"],
    ["src/cpp/io/"],
    ["src/cpp/deploy/", "include/nbla/model."],
    ["src/cpp/cli/runner/"],
    ["src/cpp/api/", "include/nbla/"],
    ["src/cpp/utils/", "include/nbla_utils/"],
    ["src/cpp/cli/native/"],
    ["python/bindings/"],
    ["src/cpp/cuda/"],
]

# nnabla's API decides what is in these, so each of their modules is a part of its own.
MIXED_PACKAGES = ("core", "experimental", "utils")

# Whatever reads an .nnp also takes an .onnx, for which the reader calls the importer.
UPWARD_IMPORTS = {("_files", "onnx")}


def layer_of(path):
    name = path.relative_to(ROOT).as_posix()
    layers = [index for index, folders in enumerate(CPP_LAYERS) if name.startswith(tuple(folders))]
    assert layers, f"{name} is in no layer"
    return layers[0]


def included_by(source):
    """The project's own headers. Generated ones follow from the schema, and are left out."""
    for name in re.findall(r'^\s*#\s*include [<"](.+)[>"]', source.read_text("utf-8"), re.MULTILINE):
        places = (folder / name for folder in (source.parent, ROOT / "src/cpp", ROOT / "include"))
        if header := next(filter(Path.is_file, places), None):
            yield header.resolve()


def test_cpp_includes_only_lower_layers():
    includes = [
        (source, header)
        for folder in ("src/cpp", "include", "python/bindings")
        for source in (ROOT / folder).rglob("*")
        if source.suffix in (".cpp", ".hpp", ".h", ".cu", ".cuh")
        for header in included_by(source)
    ]
    assert len(includes) > 500
    assert not [f"{a} includes {b}" for a, b in includes if layer_of(b) > layer_of(a)]


def part_of(module):
    """``nbla._files.h5`` is in ``_files``, and ``nbla.utils.save`` in ``utils.save``."""
    names = module.split(".")[1:]
    return ".".join(names[: 2 if names and names[0] in MIXED_PACKAGES else 1])


def imported_by(source):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{source} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_python_imports_form_no_cycle():
    imports = set()
    for source in (ROOT / "nbla").rglob("*.py"):
        part = part_of(".".join(source.relative_to(ROOT).with_suffix("").parts))
        imports |= {(part, part_of(name)) for name in imported_by(source) if name.startswith("nbla.")}
    assert imports > UPWARD_IMPORTS
    order = graphlib.TopologicalSorter()
    for user, used in imports - UPWARD_IMPORTS:
        if user != used:
            order.add(used, user)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(error.args[1]))
