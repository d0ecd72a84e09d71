import hypothesis
import pytest
import torch

from benchmarks.jobs import import_torchvision

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

torch.set_num_threads(1)  # its threads spin, and the tests run on every core


@pytest.fixture(scope="session")
def torchvision():
    """The real one, on PyTorch."""
    return import_torchvision()
