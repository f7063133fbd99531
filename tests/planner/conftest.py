import pytest

import nbla as nn


@pytest.fixture(autouse=True)
def planner_settings():
    threads = nn.get_num_threads()
    nn.set_plan_mode("always")
    yield
    nn.set_memory_budget(None)
    nn.disable_passes([])
    nn.set_num_threads(threads)
