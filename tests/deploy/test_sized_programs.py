"""Exact capture serves every size of a random program, with the answer of the program built for that size."""

import pytest

import nbla as nn
import nbla.functions as F
from nbla import deploy
from shortcuts import noise, value
from sized_programs import LARGEST_SIZE, Program

SIZES = {
    ("batch",): [(1,), (2,), (3,), (4,), (29,), (LARGEST_SIZE,)],
    ("batch", "length"): [(1, 1), (2, 2), (4, 3), (1, 4), (31, 29), (LARGEST_SIZE, 1), (1, 600)],
}


@pytest.mark.parametrize("names", SIZES, ids=len)
@pytest.mark.parametrize("seed", range(40))
def test_exact_capture_never_refuses(seed, names, tmp_path):
    program = Program(seed, len(names))
    deploy.save(tmp_path / "m.nbla", program.build, sizes=names)
    model = deploy.load(tmp_path / "m.nbla")
    for sizes in SIZES[names]:
        x, expected = program.sample(*sizes)
        program.check(model(x), expected)


@pytest.mark.parametrize("seed", range(40))
def test_nor_does_it_refuse_a_gradient(seed, tmp_path):
    program = Program(seed, 2)

    def build(batch, length):
        x = nn.Variable(program.shape(batch, length), need_grad=True)
        return {"x": x}, {"dx": nn.grad([F.sin(program(x))], [x])[0]}

    deploy.save(tmp_path / "m.nbla", build)
    model = deploy.load(tmp_path / "m.nbla")
    for sizes in [(1, 1), (4, 3), (2, 40)]:
        inputs, outputs = build(*sizes)
        inputs["x"].d = x = noise(*program.shape(*sizes))
        program.check(model(x), value(outputs["dx"]))
