"""A job across two hosts: network namespaces with host names of their own, and one cable between them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mpi_jobs import is_open_mpi, launcher, run

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
CHECKS = ["ranks_and_their_cores", "all_reduce", "groups", "one_rank_planned_and_the_others_not"]
OVER_THE_CABLE = {
    "RANKS_PER_HOST": "2",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^openib,ofi,uct,usnic",
    "OMPI_MCA_oob_tcp_if_include": "cable",
    "HYDRA_IFACE": "cable",
    "FI_TCP_IFACE": "cable",
    "FI_PROVIDER": "tcp",
    "UCX_TLS": "self,tcp",
}

# Stands in for ssh: skips its options, and runs a command on a host.
LOGIN = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "{prefix}$host" unshare --uts sh -c "hostname $host; $*"
"""


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    """The start of the namespaces' names, which end in their addresses."""
    if not all(map(shutil.which, ("ip", "unshare", "hostname"))):
        pytest.skip("making hosts needs the programs ip (iproute2), unshare and hostname")
    prefix, made = f"nbla-test-{os.getpid()}-", []
    try:
        try:
            for address in ADDRESSES:
                ip("netns", "add", prefix + address)
                made.append(prefix + address)
            ip("link", "add", "cable", "netns", made[0], "type", "veth", "peer", "cable", "netns", made[1])
            ip("netns", "exec", made[0], "unshare", "--uts", "true")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"making network namespaces needs root with CAP_SYS_ADMIN: {error.stderr.strip()}")
        for name, address in zip(made, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield prefix
    finally:
        for name in made:
            ip("netns", "delete", name)


def test_four_ranks_on_two_hosts(hosts, tmp_path):
    login = tmp_path / "login"
    login.write_text(LOGIN.format(prefix=hosts))
    login.chmod(0o755)
    options = (
        ["--mca", "plm_rsh_agent", login] if is_open_mpi() else ["-launcher", "ssh", "-launcher-exec", login]
    )
    places = ["-n", 4, "-host", ",".join(f"{address}:2" for address in ADDRESSES)]
    program = [sys.executable, Path(__file__).with_name("on_each_rank.py"), tmp_path, *CHECKS]
    command = shlex.join(map(str, [launcher(), *options, *places, *program]))

    outcome = run(login, ADDRESSES[0], f"exec {command}", settings=OVER_THE_CABLE)

    assert outcome.status == 0, outcome.output
    assert [(tmp_path / f"rank{rank}").read_text().split() for rank in range(4)] == [CHECKS] * 4
    (cable,) = json.loads(ip("-n", hosts + ADDRESSES[1], "-json", "-statistics", "link", "show", "cable"))
    assert cable["stats64"]["rx"]["bytes"] > 20e6  # The largest array of all_reduce has gone through it.
