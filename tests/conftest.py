import multiprocessing
import sys

import hypothesis
import pytest
import torch

from benchmarks.jobs import import_torchvision

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

torch.set_num_threads(1)  # its threads spin, and the tests run on every core

if sys.platform == "linux":  # tests give workers local classes. Those of the other start methods ask for them
    multiprocessing.set_start_method("fork", force=True)


@pytest.fixture(scope="session")
def torchvision():
    """The real one, on PyTorch."""
    return import_torchvision()
