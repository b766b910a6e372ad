"""Values from brute force, HiGHS and Clarabel. `--cases FILE` checks another file."""

import json

import jax
import numpy as np

import jaxdec as jd

TOLERANCE = 1e-7


def pytest_generate_tests(metafunc):
    cases = json.loads(metafunc.config.getoption("--cases").read_text())
    cases = [case for case in cases if case["quantity"] in CHECKS and case["kind"] in FAMILIES]
    metafunc.parametrize("case", cases, ids=[case["name"] for case in cases])


def test_case(case):
    arrays = {name: np.array(array) for name, array in case["arrays"].items()}
    CHECKS[case["quantity"]](FAMILIES[case["kind"]](**arrays), case)


def check_dec(models, case):
    params = case["params"]
    solution = jd.dec(
        *(models, params["gamma"], params["reference"]),
        divergence=params["divergence"],
        mixture=case["quantity"] == "mixture_dec",
    )
    assert solution.converged
    assert abs(solution.value - case["value"]) <= TOLERANCE
    assert solution.lower - TOLERANCE <= case["value"] <= solution.upper + TOLERANCE


def check_tempered_aggregation(models, case):
    params = case["params"]
    estimator = jd.estimators.TemperedAggregation(eta_p=params["eta_p"], eta_r=params["eta_r"])
    seen = params["observation"]
    feedback = models.checked_feedback(params["policy"], seen.get("outcome"), seen["rewards"][0])
    with jax.enable_x64(True):
        state = estimator.init(models, np.array(params["reference"]))
        weights = estimator.weights(estimator.update(models, state, params["policy"], feedback))
    np.testing.assert_allclose(weights, case["value"], rtol=0, atol=TOLERANCE)


FAMILIES = {"finite": jd.models.finite, "bernoulli": jd.models.bernoulli_bandit}
CHECKS = {
    "dec": check_dec,
    "mixture_dec": check_dec,
    "tempered_aggregation": check_tempered_aggregation,
}
