"""The parts of the source depend on each other in one direction only, as docs/architecture.md says."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

from nbla.compat.aliases import ROOTS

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
    ["src/cpp/model/"],
    ["src/cpp/formats/"],
    ["src/cpp/runtime/", "include/nbla/model."],
    ["src/cpp/cli/runner/"],
    ["src/cpp/api/", "include/nbla/"],
    ["src/cpp/utils/", "include/nbla_utils/"],
    ["src/cpp/cli/native/"],
    ["python/bindings/"],
    ["src/cpp/cuda/"],
]

# Lowest first. Each package or module of nbla may import itself and those before it.
PYTHON_LAYERS = [
    "_core",
    "base",
    "graph",
    "devices",
    "functions",
    "formats",
    "parameters",
    "layers",
    "modules",
    "solvers",
    "networks",
    "deploy",
    "micro",
    "onnx",
    "loading",
    "converters",
    "data",
    "monitors",
    "distributed",
    "training",
    "cli",
    "compat",
    "_wiring",
    "",
    "__main__",
]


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


def module_name(source):
    return ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(source): source for source in (ROOT / "nbla").rglob("*.py")}


def imported_by(source):
    """The modules of nbla. Imports inside functions, and those for the type checker, count too."""
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{source} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in MODULES or whole == "nbla._core" else node.module


@pytest.fixture(scope="module")
def imports():
    pairs = {(name, used) for name, source in MODULES.items() for used in imported_by(source)}
    return {(name, used) for name, used in pairs if used.partition(".")[0] in ROOTS}


def test_python_imports_name_real_modules_and_never_a_second_name(imports):
    assert len(imports) > 500
    assert not {used for _, used in imports} - {*MODULES, "nbla._core"}


def test_python_imports_only_lower_layers(imports):
    def layer(module):
        return PYTHON_LAYERS.index([*module.split("."), ""][1])

    assert not [f"{user} imports {used}" for user, used in imports if layer(used) > layer(user)]


def test_python_modules_form_no_circle(imports):
    order = graphlib.TopologicalSorter()
    for user, used in imports:
        order.add(used, user)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(error.args[1]))


def test_the_bindings_import_nothing_of_the_package():
    sources = list((ROOT / "python/bindings").glob("*.*p*"))
    assert sources
    pattern = r"import_module|Import\w*\(.nbla|__import__|^\s*(?:import|from) (?:nbla|nnabla)\b"
    assert not [s.name for s in sources if re.search(pattern, s.read_text("utf-8"), re.MULTILINE)]


def test_the_architecture_page_lists_the_python_layers_in_order():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    listed = re.findall(r"^\| `nbla/(\w+)[/.]", page, re.MULTILINE)
    assert listed == [layer for layer in PYTHON_LAYERS if layer[:1].isalpha()]
