"""Exact capture serves every size of a random program, with the answer of the program built for that size."""

import pytest

from nbla import deploy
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
