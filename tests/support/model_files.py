"""Small models, and short ways to save, write and run them."""

import numpy as np

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla.utils.nnp_graph import NnpLoader
from shortcuts import noise, value, var


def classifier(x, training=False):
    h = PF.convolution(x, 4, (3, 3), pad=(1, 1), name="conv")
    h = F.relu(PF.batch_normalization(h, batch_stat=training, name="norm")).apply(name="features")
    h = F.average_pooling(h, h.shape[2:])
    return PF.affine(F.reshape(h, (x.shape[0], -1)), 3, name="head")


def attention(x):
    heads = F.transpose(F.reshape(x, (x.shape[0], 3, 2, 2)), (0, 2, 1, 3))
    heads = F.reshape(heads, (-1, 3, 2))
    return F.reshape(F.batch_matmul(heads, heads, transpose_b=True), (x.shape[0], 18))


def recurrent(x):
    state = F.transpose(F.constant(0, (x.shape[0], 1, 1, 2)), (1, 2, 0, 3))
    return PF.gru(F.transpose(x, (1, 0, 2)), state)[0]


def token():
    return nn.parameter.get_parameter_or_create("token", (1, 1, 4), noise(1, 1, 4))


# Each takes (batch, 3, 4).
GRAPHS = {
    "slice": lambda x: x[:, 1:, ::2],
    "slice-of-the-last-axis": lambda x: F.slice(x, (1,), (3,), (1,)),
    "index-list": lambda x: F.gather(x, var([2, 0, 1, 1, 0]), axis=1),
    "merged-batch": lambda x: F.reshape(F.tanh(F.reshape(x, (-1, 4))), (x.shape[0], 12)),
    "time-major": lambda x: F.reshape(F.transpose(x, (1, 0, 2)), (3, x.shape[0], 2, 2)),
    "attention": attention,
    "recurrent": recurrent,
    "pairs": lambda x: F.softmax(F.batch_matmul(x[:, 0], x[:, 1], transpose_b=True)),
    "tiled-token": lambda x: F.concatenate(F.tile(token(), (x.shape[0], 1, 1)), x, axis=1),
    "constant": lambda x: F.concatenate(x, F.constant(2, (x.shape[0], 3, 1))),
    "broadcast": lambda x: F.broadcast(F.sum(x, 2, keepdims=True), x.shape),
    "unequal-ranks": lambda x: x * F.arange(0, 4),
    "one-input": lambda x: F.split(F.concatenate(x[:, :1]), 1)[0],
    "no-bias": lambda x: PF.layer_normalization(x, no_bias=True, param_init={"gamma": noise(1, 3, 4)}),
    "no-scale": lambda x: PF.batch_normalization(x, no_scale=True, param_init={"beta": noise(1, 3, 1)}),
    "pooling-of-one-axis": lambda x: F.average_pooling(F.max_pooling(x, (2,), (1,)), (2,), pad=(1,)),
    "several-outputs": lambda x: F.add_n(*F.split(x, 1)[::2]),
}


def input_gradient(x):
    h = F.leaky_relu(PF.convolution(x[:, 1:], 2, (3, 3), stride=(2, 2)))
    return nn.grad([F.sum(F.softplus(F.softmax(PF.affine(h, 3)) * 3) ** 0.5)], [x])[0]


def contents(y, batch_size=None, **inputs):
    """One network, "net", with the output "y", and its executor."""
    size = batch_size or next(iter(inputs.values())).shape[0]
    return {
        "networks": [{"name": "net", "batch_size": size, "names": inputs, "outputs": {"y": y}}],
        "executors": [{"name": "run", "network": "net", "data": list(inputs), "output": ["y"]}],
    }


def training_contents(steps=2):
    """A model with every section, whose solver has taken some steps."""
    x, t = nn.Variable.from_numpy_array(noise(2, 1, 4, 4)), nn.Variable.from_numpy_array([[0], [2]])
    loss = F.mean(F.softmax_cross_entropy(classifier(x, training=True), t))
    solver = S.Adam(0.0625)
    solver.set_parameters(nn.get_parameters())
    for _ in range(steps):
        step(loss, solver)
    train = {"name": "train", "batch_size": 2, "names": {"x": x, "t": t}, "outputs": {"loss": loss}}
    dataset = {"name": "data", "uri": "data.csv", "cache_dir": "", "variables": ["x", "label"]}
    optimizer = {"name": "fit", "solver": solver, "network": "train", "dataset": "data", "weight_decay": 0.25}
    described = contents(classifier(x), x=x)
    described["networks"].append(train)
    return described | {
        "global_config": {"default_context": nn.get_current_context()},
        "training_config": {"max_epoch": 3, "iter_per_epoch": 5, "save_best": True},
        "datasets": [dataset | {"shuffle": False, "batch_size": 2, "no_image_normalization": True}],
        "optimizers": [optimizer | {"lr_decay": 0.5, "lr_decay_interval": 4, "update_interval": 2}],
        "monitors": [{"name": "error", "network": "train", "dataset": "data"}],
    }


def step(loss, solver):
    solver.zero_grad()
    loss.forward()
    loss.backward()
    solver.update()


def parameter_values():
    return {name: parameter.d.copy() for name, parameter in nn.get_parameters(grad_only=False).items()}


def run_file(path, batch_size=None, callback=None, **inputs):
    """The output "y" of the network "net", built in a scope of its own."""
    with nn.parameter_scope("", {}):
        network = NnpLoader(path).get_network("net", batch_size, callback)
    for name, values in inputs.items():
        assert network.inputs[name].shape == np.shape(values)
        network.inputs[name].d = values
    return value(network.outputs["y"])


def declare(name, *shape, kind="Buffer", more=""):
    """The text of a variable."""
    sizes = " ".join(f"dim: {size}" for size in shape)
    return f'variable {{ name: "{name}" type: "{kind}" shape {{ {sizes} }} {more} }}\n'


def call(kind, inputs, output, more=""):
    """The text of a function, which is named after its output."""
    listed = " ".join(f'input: "{name}"' for name in inputs.split())
    return f'function {{ name: "to_{output}" type: "{kind}" {listed} output: "{output}" {more} }}\n'


def network_text(*parts):
    return 'network {\nname: "net"\nbatch_size: 2\n' + "".join(parts) + "}\n"
