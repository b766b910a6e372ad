"""Every coefficient's result reads and prints the same way, and takes the same options."""

import inspect

import numpy as np
import pytest

import jaxdec as jd

BANDIT = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
CALLS = {
    jd.dec: (1, 0),
    jd.dig_dec: (1, "uniform"),
    jd.optimistic_dec: (1, "uniform"),
    jd.localised_dec: (1, 0.5),
    jd.constrained_dec: (1,),
    jd.minimax_regret: (10,),
    jd.graves_lai: (0,),
    jd.worst_case_dec: (1,),
    jd.worst_case_optimistic_dec: (1,),
    jd.sample_complexity: (0.05,),
}


@pytest.mark.slow
@pytest.mark.parametrize("function", CALLS)
def test_a_result_is_a_bracket(function):
    quick = {"steps": 0} if "steps" in inspect.signature(function).parameters else {}
    found = function(BANDIT, *CALLS[function], device="cpu", memory="1GB", **quick)
    assert isinstance(found, jd.Bracket) and found.converged
    assert 0 <= found.duality_gap <= 0.05 * abs(found.upper) + 1e-9
    ends = f"lower={float(found.lower)!r}, upper={float(found.upper)!r}"
    assert repr(found).startswith(
        f"{type(found).__name__}({ends}, converged=True, covers='finite class'"
    )


@pytest.mark.parametrize("function", [*CALLS, jd.worst_case_dig_dec])
def test_a_small_budget_refuses_a_large_class(function):
    large = jd.models.bernoulli_bandit(np.random.default_rng(0).uniform(size=(300, 4)))
    with pytest.raises(ValueError, match="memory"):
        function(large, *CALLS.get(function, (1,)), memory=2000)


def test_no_result_has_both_ends_without_being_a_bracket():
    results = [getattr(module, name) for module in (jd, jd.measures) for name in module.__all__]
    having = {
        r for r in results if {"lower", "upper"} <= set(getattr(r, "__dataclass_fields__", ()))
    }
    # These hold confidence intervals, and a table with a bracket for each round.
    assert {r for r in having if not issubclass(r, jd.Bracket)} == {
        jd.Comparison,
        jd.OffPolicyValue,
        jd.Runs,
    }
