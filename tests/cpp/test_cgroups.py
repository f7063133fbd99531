"""The quota of any control group that holds the process caps its threads."""

from pathlib import Path

import pytest


def mount(top, point, controllers=None):
    kind = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw"
    return f"37 36 0:33 {top} /sys/fs/cgroup/{point} rw,relatime shared:9 - {kind}\n"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


JOINT = mount("/", "cpuset", "cpuset") + mount("/", "cpu,cpuacct", "cpu,cpuacct")
IN_A_JOB = "5:cpuset:/other\n4:cpu,cpuacct:/jobs/one\n0::/\n"
# /proc/self/cgroup, /proc/self/mountinfo, the files under /sys/fs/cgroup, and the cores.
SYSTEMS = {
    "none": ("", "", {}, 64),
    "no-quota": (IN_A_JOB, JOINT, version_1("cpu,cpuacct/jobs/one", -1), 64),
    "own-group": (IN_A_JOB, JOINT, version_1("cpu,cpuacct/jobs/one", 250000), 3),
    "ancestor": (
        IN_A_JOB,
        JOINT,
        version_1("cpu,cpuacct/jobs/one", 800000) | version_1("cpu,cpuacct/jobs", 200000),
        2,
    ),
    "another-group": (IN_A_JOB, JOINT, version_1("cpu,cpuacct/other", 100000), 64),
    "container": ("1:cpu:/box/a:b\n", mount("/box", "cpu", "cpu"), version_1("cpu/a:b", 400000), 4),
    "without-proc": ("", "", version_1("cpu", 500000), 5),
    "version-2": ("0::/a/b\n", "", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "600000 100000\n"}, 6),
    "both-versions": ("2:pids:/\n0::/a\n", mount("/", "unified"), {"unified/a/cpu.max": "50000 100000\n"}, 1),
}


@pytest.fixture(scope="module")
def program(installed, tmp_path_factory):
    return installed.compile(Path(__file__).parent / "cgroup_quota.cpp", tmp_path_factory.mktemp("quota"))


@pytest.mark.parametrize("name", SYSTEMS)
def test_quota(name, installed, program, tmp_path):
    memberships, mounts, limits, cores = SYSTEMS[name]
    files = {"proc/self/cgroup": memberships, "proc/self/mountinfo": mounts}
    for path, text in (files | {f"sys/fs/cgroup/{path}": text for path, text in limits.items()}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert int(installed.run(program, tmp_path)) == cores
