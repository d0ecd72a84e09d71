"""What libraries find when they look a distribution or a constraint over."""

import pytest

from tests.oracle import LIBRARIES


@pytest.mark.parametrize("name", ["real", "positive", "nonnegative", "positive_integer", "unit_interval"])
def test_a_constraint_has_only_the_bounds_that_it_sets(name):
    ours, theirs = (
        [getattr(getattr(t.distributions.constraints, name), end, None) for end in ("lower_bound", "upper_bound")]
        for t in LIBRARIES
    )
    assert ours == theirs


@pytest.mark.parametrize("name", ["HalfCauchy", "HalfNormal", "LogNormal"])
def test_a_scale_is_that_of_the_base(name):
    for t in LIBRARIES:
        transformed = getattr(t.distributions, name)(*[1.0] * (1 + (name == "LogNormal")))
        transformed.base_dist.scale = t.tensor(3.0)
        assert isinstance(transformed, t.distributions.TransformedDistribution) and transformed.scale == 3
