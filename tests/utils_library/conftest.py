from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Program:
    """use_nnp.cpp, built against the installed package."""

    def __init__(self, installed, folder):
        self.installed = installed
        self.path = installed.compile(Path(__file__).with_name("use_nnp.cpp"), folder, "-pthread")

    def __call__(self, *words):
        return self.installed.run(self.path, *words)

    def arrays(self, *words):
        """Those that it prints, by name."""
        lines = (line.split("|") for line in self(*words).splitlines())
        return {
            name.strip(): np.array(values.split(), np.float32).reshape([int(size) for size in shape.split()])
            for name, shape, values in lines
        }

    def network(self, model, name, batch_size, inputs, outputs):
        for index, values in enumerate(inputs.values()):
            np.asarray(values, np.float32).tofile(f"in{index}.bin")
        files = (f"{key}=in{index}.bin" for index, key in enumerate(inputs))
        return self.arrays("network", model, name, batch_size or -1, *files, *outputs)


@pytest.fixture(scope="session")
def use_nnp(installed, tmp_path_factory):
    return Program(installed, tmp_path_factory.mktemp("use_nnp"))


@pytest.fixture(scope="session")
def classify_image(installed, tmp_path_factory, pytestconfig):
    source = pytestconfig.rootpath / "examples/cpp/classify_image.cpp"
    return installed.compile(source, tmp_path_factory.mktemp("classify_image"))
