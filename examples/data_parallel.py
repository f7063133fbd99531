"""Train one classifier of handwritten digits on several processes.

    mpirun -n 2 --bind-to none python examples/data_parallel.py

It also runs by itself, as one rank. The numbered comments mark all that a program for one process lacks.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import nnabla as nn
import nnabla.communicators as C
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.utils.data_iterator import data_iterator_simple
from nnabla.utils.learning_rate_scheduler import CosineScheduler

HELD_OUT = 357
LEARNING_RATE = 0.1


def scores(images: nn.Variable, comm: C.Communicator, training: bool) -> nn.Variable:
    h = images
    for layer, channels in enumerate((16, 32, 64)):
        with nn.parameter_scope(f"layer{layer}"):
            h = PF.convolution(h, channels, (3, 3), pad=(1, 1), with_bias=False)
            # 1. Normalise over the batches of all ranks. Where each is large, batch_normalization will do.
            h = PF.sync_batch_normalization(h, comm, batch_stat=training)
            h = F.max_pooling(F.relu(h), (2, 2))
    result: nn.Variable = PF.affine(h, 10, name="classifier")
    return result


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=48, help="of all ranks together")
    parser.add_argument("--seed", type=int, default=313)
    parser.add_argument("--output", default="data_parallel.h5", help="for the parameters")
    args = parser.parse_args(arguments)

    # 2. Join the other ranks.
    comm = C.MultiProcessCommunicator(nn.get_current_context())
    comm.init()
    if args.epochs < 1 or args.batch_size < 1 or args.batch_size % comm.size:
        parser.error(f"--epochs must be positive, and --batch-size a multiple of the {comm.size} ranks")
    batch_size = args.batch_size // comm.size

    digits, rng = load_digits(), np.random.RandomState(args.seed)
    order = rng.permutation(len(digits.target))
    images, labels = digits.images[order, None].astype(np.float32), digits.target[order, None]
    count = len(labels) - HELD_OUT
    whole = data_iterator_simple(lambda i: (images[i], labels[i]), count, batch_size, shuffle=True, rng=rng)
    # 3. Take this rank's part of each epoch. All shuffle with the same seed, so no two parts overlap.
    batches = whole.slice(rng, num_of_slices=comm.size, slice_pos=comm.rank)

    nn.seed(args.seed)
    x, t = nn.Variable((batch_size, 1, 8, 8)), nn.Variable((batch_size, 1))
    loss = F.mean(F.softmax_cross_entropy(scores(x, comm, training=True), t))
    solver = S.Momentum(LEARNING_RATE, 0.9)
    solver.set_parameters(nn.get_parameters())
    # 4. Start from rank 0's weights, and average the gradients while the backward pass makes them.
    comm.bcast([p.data for p in nn.get_parameters(grad_only=False).values()], src=0)
    averaging = comm.all_reduce_callback(
        [p.grad for p in nn.get_parameters().values()], 1 << 20, division=True
    )

    steps = max(1, count // args.batch_size)
    schedule = CosineScheduler(LEARNING_RATE, args.epochs * steps)
    for epoch in range(args.epochs):
        total = nn.NdArray.from_numpy_array(np.float32(0))
        for step in range(steps):
            x.d, t.d = batches.next()
            solver.set_learning_rate(schedule.get_learning_rate(epoch * steps + step))
            solver.zero_grad()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True, communicator_callbacks=averaging)
            solver.update()
            total += loss.data
        # 5. Every rank takes part in a collective; rank 0 alone prints and saves.
        comm.all_reduce(total, division=True)
        if comm.rank == 0:
            print(f"epoch {epoch + 1}: loss {float(total.data) / steps:.4f}")

    if comm.rank == 0:
        y = scores(nn.Variable.from_numpy_array(images[count:]), comm, training=False)
        y.forward(clear_buffer=True)
        print(f"held-out accuracy: {np.mean(y.d.argmax(axis=1) == labels[count:, 0]):.1%}")
        nn.save_parameters(args.output)


if __name__ == "__main__":
    main()
