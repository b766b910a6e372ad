"""A wrong shape from a user's method is refused, with the method's name."""

import jax.numpy as jnp
import pytest

import jaxdec as jd
from jaxdec.estimators import TemperedAggregation, Vovk
from jaxdec.learners import ThompsonSampling, Uniform
from tests.contracts.parts import CHANCES, Perturbed, TwoFlips, broken, deciding
from tests.samples.catalogue import bandit
from tests.samples.own_parts import Coins, Seasons

FLIPS, TEMPERED = TwoFlips(CHANCES), ThompsonSampling(estimator=TemperedAggregation())


def flips(method, change):
    return broken(TwoFlips, method, change)(CHANCES)


def estimating(method, change):
    return ThompsonSampling(estimator=broken(Vovk, method, change)())


def one_round(learner, models):
    agent = jd.Agent(learner, models)
    agent.act()
    agent.observe(1, 1.0)


IN_BOTH = [
    (broken(Perturbed, "act", lambda acted: acted[0])(), FLIPS, "act returned.*Decision.*a pair"),
    (
        deciding(lambda decision: decision.replace(p=decision.p[None])),
        FLIPS,
        r"act returned shape \(1, 2\) for p, but must return.*shape \(2,\)",
    ),
    (deciding(lambda decision: decision.replace(output=None)), FLIPS, "act returned None for out"),
    (deciding(lambda decision: decision.replace(upper=decision.p)), FLIPS, "act .* for upper"),
    (estimating("scores", jnp.sum), FLIPS, r"scores returned shape \(\).*shape \(3,\)"),
    (estimating("weights", jnp.diag), FLIPS, r"weights, after Broken\.init, returned shape \(3, 3"),
    (Uniform(), flips("policy_values", jnp.ravel), r"policy_values returned shape \(6,\)"),
    (ThompsonSampling(), flips("log_likelihood", jnp.sum), r"log_likelihood returned shape \(\)"),
    (TEMPERED, flips("observation_log_likelihood", jnp.sum), "observation_log_likelihood returned"),
    (TEMPERED, flips("mean_rewards", jnp.sum), r"mean_rewards returned shape \(\)"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "models", "words"), IN_BOTH)
def test_runs_and_agents_name_the_method(learner, models, words):
    with pytest.raises(ValueError, match=rf"^Broken\.{words}"):
        jd.run(learner, models, 0, 2, 1)
    with pytest.raises(ValueError, match=rf"^Broken\.{words}"):
        one_round(learner, models)


def seasons(method, change):
    return broken(Seasons, method, change)(2)


IN_RUNS = [
    (
        broken(Perturbed, "update", lambda state: state._replace(totals=jnp.zeros(9)))(),
        bandit(),
        0,
        r"update returned state\.totals as float64 of shape \(9,\).*shape \(4,\)",
    ),
    (deciding(lambda d: d.replace(output=d.p[1:])), FLIPS, 0, r"act returned shape \(1,\) for out"),
    (Uniform(), flips("sample", lambda shown: shown.reward), 0, "sample returned.*Feedback"),
    (
        ThompsonSampling(),
        flips("sample", lambda shown: shown._replace(reward=jnp.ones(3))),
        0,
        r"sample returned shape \(3,\) for reward",
    ),
    (Uniform(), bandit(), seasons("values", jnp.sum), r"values returned shape \(\).*shape \(4,\)"),
    (Uniform(), bandit(), seasons("step", lambda pair: pair[0]), "step returned.*a pair"),
    (
        Uniform(),
        bandit(),
        seasons("step", lambda pair: (pair[0] / 2, pair[1])),
        "step returned state as float64.*int64",
    ),
]


@pytest.mark.parametrize("vectorise", [False, True])
@pytest.mark.parametrize(("learner", "models", "truth", "words"), IN_RUNS)
def test_both_engines_name_the_method(learner, models, truth, words, vectorise):
    with pytest.raises(ValueError, match=rf"^Broken\.{words}"):
        jd.run(learner, models, truth, 2, 1, vectorise=vectorise)


def test_an_agent_refuses_a_reward_of_the_wrong_shape():
    agent = jd.Agent(ThompsonSampling(), Coins(CHANCES))
    agent.act()
    with pytest.raises(ValueError, match=r"observe, returned shape \(3,\) for reward"):
        agent.observe(reward=[1, 0, 1])


@pytest.mark.slow
def test_a_number_may_stand_for_an_array_in_a_state_but_not_in_a_likelihood():
    models = broken(Coins, "observation_log_likelihood", lambda _: 0.0)(CHANCES)
    agent = jd.Agent(TEMPERED, models)
    agent.act()
    with pytest.raises(ValueError, match="one log-likelihood for each model"):
        agent.observe(reward=1)
    resetting = broken(Perturbed, "update", lambda state: state._replace(totals=0))(0.0)
    assert jd.run(resetting, FLIPS, 0, 2, 1).output.tolist() == [[0.5, 0.5]]
