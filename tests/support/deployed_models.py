"""Small models for the tests of .nbla files and executables."""

import numpy as np

import nbla as nn
import nbla.functions as F
from nbla import deploy

WEIGHTS = np.array([[1, 2], [3, 4], [5, 7]], np.float32)


def builder(function, *shapes, dtype=np.float32):
    """A `deploy.Build` with inputs x0, x1, ... and outputs y0, y1, .... None in a shape is the batch size."""

    def build(batch_size):
        inputs = [nn.Variable([batch_size if size is None else size for size in shape]) for shape in shapes]
        for x in inputs:
            x.data.cast(dtype)
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        return {f"x{i}": x for i, x in enumerate(inputs)}, {f"y{i}": y for i, y in enumerate(outputs)}

    return build


def compiled(folder, function, *shapes, dtype=np.float32, batch_size=None):
    deploy.save(folder / "model.nbla", builder(function, *shapes, dtype=dtype), batch_size)
    return deploy.load(folder / "model.nbla")


def build_pair(batch_size):
    """scores = relu(x W - 10), and total = the sum of each row of x, plus that row's shift."""
    x, shift = nn.Variable((batch_size, 3)), nn.Variable((batch_size,))
    shift.data.cast(np.int32)
    scores = F.relu(F.affine(x, nn.Variable.from_numpy_array(WEIGHTS)) - 10)
    total = F.reshape(F.sum(x, 1) + shift, (batch_size, 1))
    return {"x": x, "shift": shift}, {"scores": scores, "total": total}


def build_cache(batch, seen, new):
    """present = past and x, joined; scaled = x over the length of that."""
    past, x = nn.Variable((batch, seen, 2)), nn.Variable((batch, new, 2))
    present = F.concatenate(past, x, axis=1)
    return {"past": past, "x": x}, {"present": present, "scaled": x / present.shape[1]}


def pair(x, shift):
    """What that model gives."""
    return np.maximum(x @ WEIGHTS - 10, 0), (x.sum(1) + shift)[:, None]
