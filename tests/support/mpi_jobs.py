"""Runs programs under a real mpirun: that of the mpich wheel, beside this Python, or else the system's."""

import functools
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

from systems import skip_on_windows

# Open MPI refuses root and more ranks than cores, and binds each job to the first cores. MPICH ignores these.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OPENBLAS_NUM_THREADS": "1",
}
# Unless a test makes a network of its own, ranks meet in shared memory and on the loopback.
LOCAL = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
}


class Outcome(NamedTuple):
    status: int
    output: str


def run(*command, settings=LOCAL, seconds=180):
    """Whatever happens, no process of the job outlives the call."""
    environment = {**os.environ, **SETTINGS, **settings}
    paths = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    for name in ("NBLA_NUM_THREADS", "OMP_NUM_THREADS", "NBLA_PLAN"):
        environment.pop(name, None)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), env=environment, text=True, **streams) as job:
        try:
            output = job.communicate(timeout=seconds)[0]
        except BaseException:
            job.terminate()  # mpirun passes it on to the ranks.
            print(job.communicate()[0])
            raise
    return Outcome(job.returncode, output)


@functools.cache
def launcher():
    skip_on_windows("needs Open MPI or MPICH")
    program = shutil.which("mpirun", path=os.path.dirname(sys.executable)) or shutil.which("mpirun")
    assert program, "these tests need an MPI: install Open MPI or MPICH, or run pip install mpich"
    return program


def is_open_mpi():
    return "Open MPI" in run(launcher(), "--version").output


def mpirun(ranks, *arguments, **options):
    """Runs Python on each rank."""
    return run(launcher(), "-n", ranks, sys.executable, *arguments, **options)
