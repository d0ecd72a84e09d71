"""The jobs of `benchmarks.jobs` give PyTorch's numbers, on the versions that docs/compatibility.md lists."""

import pytest

from benchmarks.jobs import all_jobs
from benchmarks.libraries import assert_agree, run

QUICK = ("new_llama", "torchvision_transforms", "lightning_fit", "exact_gp", "pyro_svi", "geometric_batches")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in all_jobs()]
)
def test_a_job_gives_pytorchs_numbers(name):
    assert_agree(run(name, is_ours=True)["results"], run(name, is_ours=False)["results"])
