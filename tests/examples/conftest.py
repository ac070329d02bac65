import numpy as np
import programs
import pytest


@pytest.fixture(scope="session")
def volumes():
    random = np.random.default_rng(0)
    shapes = {"scans/a": (128, 100, 110), "scans/b": (48, 64, 80)}
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


@pytest.fixture(scope="session")
def server(tmp_path_factory, volumes):
    data = tmp_path_factory.mktemp("data")
    (data / "scans").mkdir()
    for name, volume in volumes.items():
        np.save(data / f"{name}.npy", volume)
    with programs.Server("--data", data, "--writable", local=True) as running:
        yield running
