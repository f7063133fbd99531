"""Usage: failing_job.py FAULT. Rank 1 has that fault, and the other ranks would wait for it for ever."""

import os
import signal
import sys
import time

import numpy as np

import nnabla as nn
import nnabla.communicators as C
import nnabla.functions as F
import nnabla.parametric_functions as PF

fault = sys.argv[1]
if fault == "exception_before_joining" and "1" in map(os.environ.get, ("OMPI_COMM_WORLD_RANK", "PMI_RANK")):
    raise ValueError("the data is damaged")

comm = C.MultiProcessCommunicator(nn.get_current_context())
comm.init()
pair = comm.new_group(("pair", [0, 1]))
x = nn.Variable.from_numpy_array(np.eye(3))
loss = F.sum(PF.affine(PF.sync_batch_normalization(PF.affine(x, 3, name="a"), comm), 2, name="b"))
gradients = [parameter.grad for parameter in nn.get_parameters().values()]


def fail(function=None):
    if function is None or function.name == "NormalizeByMoments":
        raise ValueError("the data is damaged")


def step(hook=None):
    loss.forward()
    loss.backward(communicator_callbacks=comm.all_reduce_callback(gradients, 1), function_post_hook=hook)


def caught_in_backward():
    try:
        step(fail)
    except ValueError as error:
        print(error)


FAULTS = {
    "exception": fail,
    "exception_in_backward": lambda: step(fail),
    "caught_in_backward": caught_in_backward,
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: sys.exit("the data is damaged"),
    "end_of_program": lambda: None,
    "abort": comm.abort,
    "other_arrays": lambda: comm.all_reduce(gradients[1:]),
}
# What the others do meanwhile, if not another step.
WAITS = {
    "exception": lambda: time.sleep(1000),
    "end_of_program": lambda: comm.all_reduce(gradients, group=pair),
    "other_arrays": lambda: comm.all_reduce(gradients),
}

step()
if comm.rank == 1:
    FAULTS[fault]()
else:
    WAITS.get(fault, step)()
    print("went on regardless")
