"""Off-policy values and an agent's propensities claim no more than the data allow."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import jaxdec as jd
from tests.support import continuous

BANDIT = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])


def test_a_rare_click_rate_is_never_negative():
    rng = np.random.default_rng(3)
    played, clicked = rng.integers(20, size=4000), rng.random(4000) < 0.003
    values = [jd.off_policy_value(arm, played, clicked, np.full(4000, 0.05)) for arm in range(20)]
    assert min(value.estimate for value in values) == 0


def unbounded(rewards, rng):
    log = rng.integers(2, size=len(rewards)), rewards, np.full((len(rewards), 2), 0.5)
    try:
        return jd.off_policy_value(0, *log, reward_range=None)
    except ValueError as error:
        assert "rare purchases" in str(error)
        return None


@pytest.mark.parametrize(("rounds", "least_answered"), [(300, 0), (3000, 0), (20_000, 150)])
def test_rare_purchases_are_covered_or_refused(rounds, least_answered):
    rng = np.random.default_rng(rounds)
    draws = (40 * (rng.random(rounds) < 0.025) * rng.exponential(size=rounds) for _ in range(200))
    answered = [value for rewards in draws if (value := unbounded(rewards, rng))]
    assert sum(not value.lower <= 1 <= value.upper for value in answered) <= 18
    assert len(answered) >= least_answered
    assert unbounded(np.zeros(rounds), rng) is None


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_log_that_contradicts_its_probabilities_is_refused(is_whole):
    rng = np.random.default_rng(0)
    laws = rng.dirichlet([0.5, 1, 4], 3000).clip(1e-4)
    laws /= laws.sum(axis=1, keepdims=True)
    played, paid = (rng.random((3000, 1)) > laws.cumsum(axis=1)).sum(axis=1), rng.random(3000)

    def value(table):
        return jd.off_policy_value(
            0, played, paid, table if is_whole else table[range(3000), played]
        )

    assert value(laws).lower < 0.5 < value(laws).upper
    for wrong in (laws[:, ::-1], np.roll(laws, 1, axis=0)):
        with pytest.raises(ValueError, match="in the order of played"):
            value(wrong)


def test_with_a_floor_a_log_cannot_overstate_its_probabilities_either():
    rng = np.random.default_rng(0)
    log = rng.integers(4, size=4000), rng.random(4000) < 0.5
    assert jd.off_policy_value(0, *log, np.full(4000, 0.25), floor=0.1).lower < 0.5
    with pytest.raises(ValueError, match="times as often as probabilities implies"):
        jd.off_policy_value(0, *log, np.full(4000, 0.5), floor=0.1)


@pytest.mark.parametrize("target", [7, np.full(8000, 1 / 8000), np.arange(60_000) % 8000])
def test_memory_is_linear_in_a_log_of_many_items(target):
    rng = np.random.default_rng(0)
    log = rng.integers(8000, size=60_000), rng.random(60_000) < 0.2, np.full(60_000, 1 / 8000)
    tracemalloc.start()
    value = jd.off_policy_value(target, *log, floor=1 / 8000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value.lower <= 0.2 <= value.upper and peak < 2**26
    assert value.upper - value.lower < 0.02 or np.shape(target) != (8000,)


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("options", [{}, {"predictions": [0.2, 0.5, 0.4]}, {"reward_range": None}])
def test_an_arm_for_each_round_is_judged_as_its_distribution_is(is_whole, options):
    rng = np.random.default_rng(1)
    target, played, paid = rng.integers(3, size=900), rng.integers(3, size=900), rng.random(900)
    logged = np.full((900, 3) if is_whole else 900, 1 / 3)
    short, long = (
        jd.off_policy_value(form, played, paid, logged, floor=0.3, **options)
        for form in (target, np.eye(3)[target])
    )
    assert vars(short) == pytest.approx(vars(long))


def test_a_logs_tables_are_lined_up_by_their_labels():
    rng = np.random.default_rng(2)
    played = rng.choice(3, 2000, p=[0.5, 0.3, 0.2])
    paid = rng.random(2000) < np.array([0.1, 0.4, 0.8])[played]
    logged = pd.DataFrame(np.tile([0.5, 0.3, 0.2], (2000, 1)), columns=["x", "y", "z"])
    wanted = jd.off_policy_value(2, played, paid, logged.to_numpy())
    assert jd.off_policy_value("z", logged.columns[played], paid, logged) == wanted
    target = pd.Series({"z": 1, "y": 0, "x": 0})
    assert vars(jd.off_policy_value(target, played, paid, logged)) == pytest.approx(vars(wanted))
    with pytest.raises(ValueError, match="do not line up"):
        jd.off_policy_value(2, pd.Series(played), pd.Series(paid).sort_values(), logged)
    with pytest.raises(ValueError, match="names as strings"):
        jd.off_policy_value(2, played, paid, logged.set_axis([1, 2, 3], axis=1))


def test_each_act_is_a_fresh_draw_and_a_bare_observe_belongs_to_the_latest():
    agent = jd.Agent(jd.learners.ThompsonSampling(), BANDIT)
    arms = [agent.act() for _ in range(100)]
    assert 35 <= sum(arms) <= 65 and agent.propensity == 0.5
    while agent.act() == arms[0]:
        pass
    agent.observe(reward=1)
    chances = BANDIT.values[:, 1 - arms[0]]
    np.testing.assert_allclose(agent.posterior, chances / chances.sum())


@pytest.mark.slow
def test_a_learners_own_draws_are_fresh_too_and_a_seed_renews_them_on_loading(tmp_path):
    learner, arms = jd.learners.ThompsonSampling(), continuous.beta()
    agent, path = jd.Agent(learner, arms), tmp_path / "agent.npz"
    agent.save(path)
    assert len({agent.act() for _ in range(30)}) > 1
    assert len({jd.Agent.load(path, learner, arms).act() for _ in range(5)}) == 1
    drawn = [jd.Agent.load(path, learner, arms, seed=seed).act() for seed in [*range(30), 0]]
    assert len(set(drawn)) > 1 and drawn[0] == drawn[-1]
