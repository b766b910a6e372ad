"""Data as people have it: with labels in any order, numbers for names, and wild values."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxdec as jd
from tests.support import streams

M = jd.models
MEANS = pd.DataFrame([[0.7, 0.3], [0.4, 0.6]], index=["dry", "wet"], columns=["hat", "boot"])


def test_constructors_line_up_labels_and_keep_them_as_names():
    models = M.bernoulli_bandit(MEANS, policy_names=["boot", "hat"])
    assert (models.model_names, models.values[0].tolist()) == (("dry", "wet"), [0.3, 0.7])
    arms = M.beta_bernoulli(pd.Series({"a": 1, "b": 2}), pd.Series({"b": 20, "a": 10}))
    assert (arms.policy_names, arms.beta.tolist()) == (("a", "b"), [10, 20])
    features = pd.DataFrame([[1.0, 0.0], [0.0, 0.5]], columns=["boot", "hat"])
    for build in (M.linear_bandit, lambda *given: M.glm_bandit(*given, "identity")):
        np.testing.assert_allclose(build(MEANS, features).values[0], [0.3, 0.35])
    covariance = pd.DataFrame(np.diag([9.0, 4]), ["hat", "boot"], ["hat", "boot"])
    linear = M.linear_gaussian(features, MEANS.loc["dry"], covariance, 1)
    assert (linear.mean.tolist(), np.diag(linear.root).tolist()) == ([0.3, 0.7], [2, 3])
    shown = pd.DataFrame({"boot": [True, True], "hat": [False, True]}, MEANS.index)
    stream = M.table_stream(np.zeros((2, 1)), MEANS, available=shown)
    assert stream.available.tolist() == [[False, True], [True, True]]


def test_labels_that_cannot_be_lined_up_are_refused():
    with pytest.raises(ValueError, match=r"beta has the labels .*to_numpy"):
        M.beta_bernoulli(pd.Series({"a": 1, "b": 2}), pd.Series({"b": 20, "c": 10}))
    rows = pd.DataFrame({"x": [0.0, 1, 2]})
    with pytest.raises(ValueError, match="labels has the labels"):
        M.classification(rows.iloc[::-1], pd.Series(["a", "a", "b"]))
    part = M.classification(rows.iloc[1:], pd.Series(["a", "b"]))  # the second has no labels
    assert part.labels.tolist() == [0, 1]


def test_whole_number_labels_are_not_taken_for_positions():
    counts = pd.Series([2, 2, 2, 0, 0, 1]).value_counts()
    assert M.beta_bernoulli(counts, [1, 1, 1]).policy_names == ("2", "0", "1")
    with pytest.raises(ValueError, match="labels of target"):
        jd.off_policy_value(counts / 6, [0, 1, 2, 2], [0, 1, 1, 0], np.full(4, 1 / 3))
    learner, numbered = jd.learners.ThompsonSampling(), M.bernoulli_bandit(MEANS.set_axis([20, 10]))
    agent = jd.Agent(learner, numbered, prior=pd.Series({10: 1.0, 20: 0.0}))
    assert agent.posterior.tolist() == [0, 1]
    with pytest.raises(ValueError, match="prior has the labels"):
        jd.Agent(learner, M.bernoulli_bandit(MEANS.to_numpy()), prior=pd.Series({1: 1.0, 0: 0.0}))
    with pytest.raises(ValueError, match="labelled 1 or the arm at position 1"):
        jd.Agent(learner, M.bernoulli_bandit(MEANS.set_axis([1, 2], axis=1))).observe(
            reward=[1], policy=pd.Series([1.0])
        )


def test_a_truth_with_the_arms_in_another_order_is_refused():
    truth = M.bernoulli_bandit(MEANS.iloc[:1, ::-1])
    with pytest.raises(ValueError, match="Build both in one order"):
        jd.run(jd.learners.Uniform(), M.bernoulli_bandit(MEANS), truth, 1, 1)


def test_weights_and_results_are_read_by_name():
    prior, models = pd.Series({"wet": 0.9, "dry": 0.1}), M.bernoulli_bandit(MEANS)
    agent = jd.Agent(jd.learners.ThompsonSampling(), models, prior=prior)
    np.testing.assert_allclose(agent.posterior, [0.1, 0.9])
    played = pd.Series({"ann": "hat", "bob": "boot"})
    agent.observe(reward=pd.Series({"bob": 0, "ann": 1}), policy=played)
    np.testing.assert_allclose(agent.posterior, np.array([0.049, 0.144]) / 0.193)


@pytest.mark.slow
def test_a_truth_and_the_arms_on_offer_are_read_by_name():
    arms = M.beta_bernoulli([1, 1], [1, 1], policy_names=["a", "b"])
    runs = jd.run(jd.learners.ThompsonSampling(), arms, pd.Series({"b": 1, "a": 0}), 50, 2)
    assert (runs.played[:, -1] == 1).all()
    visitors = streams.points()[0]
    agent = jd.Agent(jd.learners.SquareCB(), M.live_stream(visitors, ["a", "b", "c"]))
    offered = pd.Series({"c": False, "a": True, "b": True})
    assert set(agent.act(context=visitors, available=offered)) == {0, 1}


def test_numbers_that_could_be_positions_are_refused_as_names():
    with pytest.raises(ValueError, match=r"arms has the number 1.*strings"):
        M.live_stream([[0.0]], [1, 2, 3])
    with pytest.raises(ValueError, match="policy_names has the number 1"):
        M.bernoulli_bandit(MEANS.to_numpy(), policy_names=np.array([1, 0]))
    for names in ([0, 1], [10, 20], ["1", "2"], pd.Index([1, 2])):
        assert M.live_stream([[0.0]], names).policy_names == tuple(map(str, names))


@pytest.mark.slow
def test_a_tables_numbered_labels_are_taken_but_not_mistaken_for_positions():
    rows = np.arange(9.0)[:, None]
    agent = jd.Agent(jd.learners.SquareCB(), M.classification(rows, np.arange(9) % 3 + 1))
    agent.observe(reward=np.ones(9), policy=agent.act(context=rows), context=rows)
    agent.observe(reward=[1, 0], policy=["1", "2"], context=rows[:2])
    with pytest.raises(ValueError, match="labelled 1 or the arm at position 1"):
        agent.observe(reward=[1, 0], policy=[1, 2], context=rows[:2])
    assert agent.round == 11


@pytest.mark.parametrize("wild", [999_999, -1e300, [9999] * 300])
def test_wild_values_leave_the_others_on_their_scale(float64, wild):
    ages = np.random.default_rng(0).normal(45, 12, 1000)
    rows = np.append(ages, wild)[:, None]
    scores = np.ravel(M.classification(rows, np.arange(len(rows)) % 2).units.standardised(rows))
    np.testing.assert_allclose(scores[:1000], (ages - ages.mean()) / ages.std(), atol=1e-9)
    assert np.all((abs(scores[1000:]) > 4) & (abs(scores[1000:]) <= 12))


def test_rare_flags_and_constants_are_not_wild():
    rng = np.random.default_rng(0)
    rows = np.c_[np.arange(5000) == 7, np.ones(5000), rng.exponential(size=5000)]
    assert M.classification(rows, np.arange(5000) % 2).units.bulk is None


def test_live_values_far_from_the_examples_keep_their_order(float64):
    units = M.live_stream(np.linspace(0, 1, 50)[:, None], 2).units
    scores = np.ravel(units.standardised(np.array([[-1e6], [-5], [0.5], [5], [50], [1e6]])))
    assert np.all(np.diff(scores) > 0.5) and abs(scores).max() <= 12


@pytest.mark.slow
def test_a_placeholder_does_not_blind_a_learner():
    rng = np.random.default_rng(1)
    rows = np.c_[rng.normal(40, 10, 1500), rng.normal(size=1500)]
    labels, rows[::500, 0] = rows[:, 0] > 40, 999_999
    runs = jd.run(jd.learners.SquareCB(), M.classification(rows, labels), None, 1500, 2)
    assert runs.suboptimality[:, -1].max() < 0.05


@pytest.mark.slow
def test_a_wild_live_context_does_not_blind_an_agent_on_a_table():
    ages = np.random.default_rng(2).normal(40, 10, (5, 256, 1))
    agent = jd.Agent(jd.learners.SquareCB(), M.classification(ages[0], ages[0, :, 0] > 40))
    ages[1, :4] = 999_999
    for seen in ages[1:]:
        arms = agent.act(context=seen)
        agent.observe(reward=(right := arms == (seen[:, 0] > 40)), policy=arms, context=seen)
    assert right.mean() > 0.9


@pytest.mark.slow
def test_a_placeholder_that_a_functions_sample_missed_does_not_blind_a_learner():
    def visit(key):
        age, is_wild = 40 + 10 * jax.random.normal(key), jax.random.bits(key) % 4001 == 0
        return jnp.where(is_wild, 999_999, age)[None], 1.0 * jnp.array([age > 40, age <= 40])

    stream = M.function_stream(visit)
    assert not stream.units.sets_values_aside
    runs = jd.run(jd.learners.LinUCB(), stream, None, 20_000, 4, record_every=20_000)
    assert runs.suboptimality.max() < 0.02
