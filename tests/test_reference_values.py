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
    arrays.pop("reward_class", None)
    CHECKS[case["quantity"]](FAMILIES[case["kind"]](**arrays), case)


def check_dec(models, case):
    params, goal = case["params"], GOALS[case["quantity"]]
    solution = jd.dec(
        *(models, params["gamma"], params["reference"]),
        goal=goal(case["arrays"]["reward_class"]) if goal is jd.goals.RewardFree else goal(),
        divergence=params["divergence"],
        mixture=case["quantity"] == "mixture_dec",
    )
    assert solution.converged
    assert abs(solution.value - case["value"]) <= TOLERANCE
    assert solution.lower - TOLERANCE <= case["value"] <= solution.upper + TOLERANCE


def feedback_from(seen):
    if "states" in seen:
        trajectory = jd.models.Trajectory(np.array(seen["states"]), np.array(seen["actions"]))
        return jd.models.Feedback(trajectory, np.array(seen["rewards"], float))
    return jd.models.Feedback(seen.get("outcome"), seen["rewards"][0])


def check_update(models, case):
    params = case["params"]
    rates = {"eta_p": params["eta_p"], "eta_r": params["eta_r"]}
    if case["quantity"] == "mops":
        learner = jd.learners.MOPS(params["gamma"], **rates)
    else:
        learner = jd.learners.E2D(1, estimator=jd.estimators.TemperedAggregation(**rates))

    def update(models, prior, feedback):
        context = learner.prepare(models)
        state = learner.update(context, learner.init(context, prior), params["policy"], feedback)
        return learner.posterior(state)

    with jax.enable_x64(True):
        feedback = feedback_from(params["observation"])
        weights = jax.jit(update)(models, np.array(params["reference"]), feedback)
    np.testing.assert_allclose(weights, case["value"], rtol=0, atol=TOLERANCE)


FAMILIES = {
    "finite": jd.models.finite,
    "bernoulli": jd.models.bernoulli_bandit,
    "mdp": jd.models.tabular_mdp,
    "dueling": jd.models.dueling_bandit,
}
GOALS = {
    "dec": jd.goals.Regret,
    "mixture_dec": jd.goals.Regret,
    "pacdec": jd.goals.PAC,
    "rfdec": jd.goals.RewardFree,
    "amdec": jd.goals.ModelEstimation,
    "pbdec": jd.goals.Preference,
}
CHECKS = dict.fromkeys(GOALS, check_dec) | dict.fromkeys(
    ["tempered_aggregation", "mops"], check_update
)
