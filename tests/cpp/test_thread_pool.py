"""The pool under stress, and what it makes of machines with many kinds of cores."""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WITH_INTERNALS = ("-std=c++20", "-pthread", f"-I{HERE.parents[1] / 'src' / 'cpp'}")
CHECKS = re.findall(r'\{"(\w+)", \w+\}', (HERE / "pool_checks.cpp").read_text())


def machine(cores, siblings=lambda core: [core], cache=lambda core: 0, capacity=lambda core: 1024, **more):
    """The files that Linux has for so many hardware threads."""
    files = {
        "proc/thread-self/status": f"Name:\tx\nCpus_allowed_list:\t{more.get('allowed', '0-255')}\n",
        "sys/devices/system/cpu/online": f"0-{cores - 1}\n",
        "sys/devices/cpu_atom/cpus": more.get("atoms", ""),
        "sys/devices/system/node/online": "0-1\n",
    }
    for node, members in enumerate(more.get("nodes", ())):
        files[f"sys/devices/system/node/node{node}/cpulist"] = members
    for core in range(cores):
        folder = f"sys/devices/system/cpu/cpu{core}"
        sharers = [other for other in range(cores) if cache(other) == cache(core)]
        files[f"{folder}/topology/thread_siblings_list"] = ",".join(map(str, siblings(core)))
        files[f"{folder}/cache/index3/shared_cpu_list"] = ",".join(map(str, sharers))
        files[f"{folder}/cpu_capacity"] = str(capacity(core))
    return files


def pairs(core):
    return [core & ~1, core | 1]


HYBRID = machine(24, lambda core: pairs(core) if core < 16 else [core], atoms="16-23")
# The files, the usable cores and two cores; then the allowed cores, the default number of threads, and
# whether all cores are alike, the two are near, and the first is the slower.
MACHINES = {
    "unknown": ({}, (6, 0, 5), (0, 6, True, True, False)),
    "plain": (machine(12), (12, 0, 11), (12, 12, True, True, False)),
    "few-siblings": (machine(8, pairs), (8, 0, 1), (8, 8, True, True, False)),
    "many-siblings": (machine(32, pairs), (32, 0, 1), (32, 16, True, True, False)),
    "quota": (machine(32, pairs), (5, 0, 1), (32, 5, True, True, False)),
    "masked": (machine(32, pairs, allowed="1-16,31"), (17, 1, 40), (17, 10, True, True, False)),
    "chiplets": (machine(16, cache=lambda core: core // 8), (16, 7, 8), (16, 16, False, False, False)),
    "one-chiplet": (machine(16, cache=lambda core: core // 8), (16, 0, 7), (16, 16, False, True, False)),
    "two-nodes": (machine(8, nodes=("0-3", "4-7")), (8, 3, 4), (8, 8, False, False, False)),
    "hybrid": (HYBRID, (24, 20, 3), (24, 16, False, True, True)),
    "little": (
        machine(8, capacity=lambda core: 400 if core < 4 else 1024),
        (8, 0, 7),
        (8, 4, False, True, True),
    ),
    "favoured": (machine(4, capacity=lambda core: 1024 - 20 * core), (4, 3, 0), (4, 4, True, True, False)),
}


def written(files, folder):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


@pytest.fixture(scope="module")
def pool_checks(installed, tmp_path_factory):
    return installed.compile(HERE / "pool_checks.cpp", tmp_path_factory.mktemp("pool"), *WITH_INTERNALS)


@pytest.fixture(scope="module")
def topology_report(installed, tmp_path_factory):
    return installed.compile(HERE / "topology_report.cpp", tmp_path_factory.mktemp("cores"), *WITH_INTERNALS)


@pytest.mark.parametrize("name", CHECKS)
def test_pool(name, installed, pool_checks):
    installed.run(pool_checks, name)


@pytest.mark.parametrize("name", ["seats", "callers", "teams"])
def test_pool_on_unlike_cores(name, installed, pool_checks, tmp_path):
    files = machine(8, cache=lambda core: core % 2, capacity=lambda core: 1024 if core % 2 else 400)
    installed.run(pool_checks, name, written(files, tmp_path))


@pytest.mark.parametrize("name", MACHINES)
def test_topology(name, installed, topology_report, tmp_path):
    files, arguments, expected = MACHINES[name]
    answers = installed.run(topology_report, written(files, tmp_path), *arguments)
    assert tuple(map(int, answers.split())) == expected
