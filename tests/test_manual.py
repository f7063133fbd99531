"""The Python of each page runs, block after block, in a new interpreter and an empty folder."""

import re
from pathlib import Path

import pytest

from own_process import run_python
from systems import NO_MPI_LIBRARY, skip_on_windows

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL))
}

USUAL = """
import numpy as np
import nnabla as nn, nnabla.functions as F, nnabla.parametric_functions as PF, nnabla.solvers as S
from nnabla.utils.data_iterator import data_iterator_simple

def lenet(x):
    return PF.affine(F.max_pooling(F.relu(PF.convolution(x, 2, (3, 3), name="a")), (4, 4)), 10, name="b")

images, labels = np.random.randn(70, 1, 28, 28).astype(np.float32), np.random.randint(10, size=(70, 1))
x, t = nn.Variable.from_numpy_array(images[:64]), nn.Variable.from_numpy_array(labels[:64])
y = h = lenet(x)
loss = F.mean(F.softmax_cross_entropy(y, t))
loss.forward()
solver = S.Adam()
solver.set_parameters(nn.get_parameters())

def make_the_same_iterator():
    return data_iterator_simple(lambda i: (images[i], labels[i]), len(images), 64, shuffle=True)
"""

# What a page takes for granted. Those that are not listed stand by themselves.
GIVEN = {
    "data.md": USUAL,
    "distributed.md": f"""{USUAL}
batches, rng, steps, training = make_the_same_iterator(), np.random.RandomState(0), 1, True
""",
    "executables.md": f"""{USUAL}
import nbla.deploy
digits = images[:3]
nbla.deploy.save("lenet.nbla", lambda n: ({{"x": (x := nn.Variable((n, 1, 28, 28)))}}, {{"y": lenet(x)}}))
""",
    "files.md": f"{USUAL}\nimage = images[:1]\ndef model(x): return PF.affine(x, 3, name='c')",
    "gpu.md": USUAL,
    "onnx.md": f"""{USUAL}
import nbla.onnx, onnx.parser, onnx.numpy_helper
images = np.ones((1, 3, 224, 224), np.float32)
def resnet(x, test): return PF.affine(F.global_average_pooling(x), 10, name="c")
small = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 17]>
small (float[batch, 3, 224, 224] x) => (float[batch, 10] logits) {{
    pooled = ReduceMean<axes = [2, 3], keepdims = 0>(x)
    logits = MatMul(pooled, w)
}}''')
small.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 10), np.float32), "w"))
onnx.save(small, "resnet50.onnx")
""",
}


@pytest.mark.parametrize("page", PAGES)
def test_the_code_runs(page, tmp_path):
    if page == "distributed.md":
        skip_on_windows(NO_MPI_LIBRARY)
    (tmp_path / "page.py").write_text("\n".join([GIVEN.get(page, ""), *PAGES[page]]), "utf-8")
    program = f"import os, runpy; os.chdir({str(tmp_path)!r}); runpy.run_path('page.py')"
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr
    if page == "tutorial.md":
        assert float(re.search(r"test accuracy: ([\d.]+)", result.stdout)[1]) > 0.95


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{path}#{anchor}"
