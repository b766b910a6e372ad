"""Minimax brackets, against exact values, linear programs and measured learners."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from matplotlib.figure import Figure

import jaxdec as jd
from jaxdec.complexity.gap_table import GapTable
from jaxdec.complexity.minimax.algorithms import upper_bounds
from jaxdec.complexity.minimax.dynamic_programming import CountTree
from jaxdec.complexity.minimax.lower_bounds import ChangeOfMeasure
from jaxdec.core.resources import Resources
from tests.support.oracles import regrets

GOALS = {"regret": jd.goals.Regret(), "pac": jd.goals.PAC()}
MIRRORED = np.array([[0.55, 0.45], [0.45, 0.55]])


def over_histories(laws, values, rounds, goal):
    """The minimax value by HiGHS, with a variable for each history and the policy that follows."""
    (size, policies, shown), gaps = laws.shape, regrets(values)
    last = rounds - (goal == "regret")
    events = list(itertools.product(range(policies), range(shown)))
    histories = [h for depth in range(last + 1) for h in itertools.product(events, repeat=depth)]
    numbers = {history: number for number, history in enumerate(histories)}
    flows = np.zeros((len(histories), len(histories), policies))
    losses = np.zeros((size, len(histories), policies))
    for history, number in numbers.items():
        flows[number, number] = 1
        if history:
            flows[number, numbers[history[:-1]], history[-1][0]] = -1
        if goal == "regret" or len(history) == last:
            chances = np.prod([np.ones(size), *(laws[:, k, o] for k, o in history)], axis=0)
            losses[:, number] = chances[:, None] * gaps
    return scipy.optimize.linprog(
        np.append(np.zeros(flows[0].size), 1),
        np.column_stack([losses.reshape(size, -1), -np.ones(size)]),
        np.zeros(size),
        np.column_stack([flows.reshape(len(flows), -1), np.zeros(len(flows))]),
        np.eye(len(flows))[0],
    ).fun


def mirrored_value(rounds):
    """Either arm says as much, so the best algorithm follows the majority of the evidence."""

    @functools.cache
    def mistakes(lead, left):
        if not left:
            return 0
        later = 0.55 * mistakes(lead + 1, left - 1) + 0.45 * mistakes(lead - 1, left - 1)
        return (1 - np.sign(lead)) / 2 + later

    return 0.1 * mistakes(0, rounds)


def change_of_measure(table, rounds):
    return ChangeOfMeasure(table).at(rounds, None, 0).loss * (1 if table.is_pac else rounds)


def raised_arms(arms, gaps):
    return jd.models.bernoulli_bandit(np.vstack([0.5 + gap * np.eye(arms) for gap in gaps]))


def tiny_class(seed):
    rng = np.random.default_rng(seed)
    if seed % 4 == 3:
        return jd.models.partial_monitoring(rng.dirichlet([1, 1], 3), np.eye(2), [[0, 0], [0, 1]])
    means = np.vstack([np.sort(rng.uniform(size=2)), -np.sort(-rng.uniform(size=(2, 2)))])
    # Rounding makes some rewards certain, and so some divergences infinite.
    return jd.models.bernoulli_bandit((4 * means).round() / 4 if seed % 4 == 2 else means)


@pytest.mark.slow
@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("seed", [*range(7), pytest.param(7, marks=pytest.mark.slow)])
def test_every_argument_brackets_the_exact_value(seed, goal):
    models, horizons = tiny_class(seed), np.array([1, 2, 4])
    laws, table = (
        models.observation_laws(),
        GapTable.checked(models, GOALS[goal], Resources.checked()),
    )
    exact = np.array([over_histories(laws, models.values, rounds, goal) for rounds in horizons])
    found = jd.minimax_regret(models, horizons, GOALS[goal])
    assert np.all((found.lower - 1e-8 <= exact) & (exact <= found.upper + 1e-8))
    np.testing.assert_allclose(found.lower, found.upper, rtol=1e-5, atol=1e-9)
    assert change_of_measure(table, 4) <= exact[-1] + 1e-8
    for name, bound in upper_bounds(table, horizons).items():
        assert np.all(exact <= bound + 1e-8), name


@pytest.mark.slow
@pytest.mark.parametrize("goal", GOALS)
def test_every_argument_holds_at_the_longest_exact_horizon(goal):
    for seed in range(8):
        table = GapTable.checked(tiny_class(seed), GOALS[goal], Resources.checked())
        tree = CountTree(table, 1000)
        exact, rounds = tree.solve(tree.most_rounds), tree.most_rounds
        assert rounds > 20 and change_of_measure(table, rounds) <= exact.upper
        for name, bound in upper_bounds(table, np.array([rounds])).items():
            assert exact.lower <= bound[0], name


def test_mirrored_models():
    models, horizons = jd.models.bernoulli_bandit(MIRRORED), np.array([[20, 1], [200, 60]])
    exact = np.vectorize(mirrored_value)(horizons)
    found = jd.minimax_regret(models, horizons)
    assert np.all((found.lower <= exact) & (exact <= found.upper))
    assert found.lower[0, 0] == pytest.approx(exact[0, 0]) and found.reference.shape == (2, 2, 2)
    alone = change_of_measure(GapTable.checked(models, GOALS["regret"], Resources.checked()), 20)
    assert 0.7 * exact[0, 0] <= alone <= exact[0, 0]


@pytest.mark.slow
def test_horizons_that_are_not_solved_still_hold():
    horizons = np.arange(1, 201)
    found = jd.minimax_regret(jd.models.bernoulli_bandit(MIRRORED), horizons)
    exact = np.array([mirrored_value(rounds) for rounds in horizons[::7]])
    assert np.all((found.lower[::7] <= exact) & (exact <= found.upper[::7]))
    assert np.all(np.diff(found.lower) >= 0) and np.all(found.lower[::7] >= 0.3 * exact)


@pytest.mark.slow
def test_ten_arms_have_the_known_rate_and_a_witness():
    models, rounds = raised_arms(10, np.geomspace(0.01, 0.4, 12)), 1000
    found = jd.minimax_regret(models, rounds)
    assert 0.2 * 100 <= found.lower <= found.upper <= np.sqrt(2) * 100
    assert found.lower_from == "change of measure" and found.reference_rounds == rounds
    # At the witness, no distribution satisfies the inequality for every model and slope.
    means, slopes = models.values, np.geomspace(0.05, 10, 200)[:, None, None]
    blend = scipy.special.expit(found.reference @ scipy.special.logit(means))
    kl = scipy.special.rel_entr(blend, means) + scipy.special.rel_entr(1 - blend, 1 - means)
    largest = regrets(means).max(axis=1, keepdims=True)
    allowed = np.log1p(np.expm1(slopes) * 0.999 * found.lower / rounds / largest)
    rows = (slopes * regrets(means) / largest - rounds * kl - allowed).reshape(-1, 10)
    result = scipy.optimize.linprog(np.zeros(10), rows, np.zeros(len(rows)), np.ones((1, 10)), [1])
    assert result.status == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [jd.learners.ThompsonSampling(), jd.learners.E2D(30), jd.learners.UCB(), jd.learners.OMLE()],
    ids=lambda learner: type(learner).__name__,
)
def test_no_learner_beats_the_lower_bound(learner):
    models, rounds = raised_arms(2, [0.05, 0.1, 0.2]), 200
    runs = [jd.run(learner, models, truth, rounds, 64, progress=False) for truth in range(6)]
    measured = np.max([run.regret.mean(axis=0) for run in runs], axis=0)
    horizons = np.array([50, 100, 200])
    found = jd.minimax_regret(models, horizons)
    assert np.all((found.lower > 1) & (found.lower <= measured[horizons - 1]))

    ax = jd.plots.learning_curves(runs[0], minimax=found, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), np.stack([horizons, found.lower], 1))
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), found.upper)
    assert ax.get_legend().get_texts()[1].get_text() == "Minimax lower bound"
    for_pac = dataclasses.replace(found, goal=GOALS["pac"])
    with pytest.raises(ValueError, match="minimax bounds the suboptimality"):
        jd.plots.learning_curves(runs[0], minimax=for_pac)


@pytest.mark.slow
def test_label_efficient_prediction_has_the_exponent_two_thirds():
    found = jd.minimax_regret(jd.models.label_efficient_prediction(101), [100, 10_000])
    assert np.log10(found.lower[1] / found.lower[0]) / 2 == pytest.approx(2 / 3, abs=0.05)
    assert np.all(found.upper <= 15 * found.lower)


@pytest.mark.slow
def test_the_longest_horizon_keeps_what_shorter_ones_prove():
    found = jd.minimax_regret(jd.models.gaussian_bandit(MIRRORED, 1), [100, 10**12])
    assert 1 < found.lower[0] <= found.lower[1] <= found.upper[1] < 100


def test_graves_lai_is_lai_and_robbins_sum():
    truth = np.array([0.6, 0.5, 0.2])
    means = np.vstack([truth, [0.6, 0.7, 0.2], [0.6, 0.9, 0.2], [0.6, 0.5, 0.7], [0.5, 0.9, 0.2]])
    found = jd.graves_lai(jd.models.gaussian_bandit(means, 0.5), 0)
    plays = 2 * 0.5**2 / (0.7 - truth[1:]) ** 2
    assert found.lower <= plays @ [0.1, 0.4] <= found.upper <= found.lower + 1e-9
    np.testing.assert_allclose(found.allocation, [0, *plays])
    assert found.alternatives.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("seed", range(4))
def test_graves_lai_matches_highs(seed):
    means = np.random.default_rng(seed).uniform(0.05, 0.95, (12, 3))
    means[:, 0], means[0] = 0.5, [0.5, 0.4, 0.2]
    kl = scipy.special.rel_entr(means[0], means) + scipy.special.rel_entr(1 - means[0], 1 - means)
    kl = kl[means.max(axis=1) > 0.5]
    exact = scipy.optimize.linprog([0, 0.1, 0.3], -kl, -np.ones(len(kl))).fun
    found = jd.graves_lai(jd.models.bernoulli_bandit(means), 0)
    np.testing.assert_allclose([found.lower, found.upper], exact, rtol=1e-7)
    assert np.all(kl @ found.allocation >= 1) and found.allocation @ [0, 0.1, 0.3] <= found.upper


@pytest.mark.slow
def test_graves_lai_with_ties_and_infinities():
    def constant(*means):
        return jd.graves_lai(jd.models.bernoulli_bandit(means), 0).upper

    assert constant([0.5, 0.5, 0.3], [0.5, 0.9, 0.3]) == 0
    assert constant([0.5, 0.5, 0.3], [0.5, 0.5, 0.7]) == pytest.approx(0.2 / (0.4 * np.log(7 / 3)))
    assert constant([0.5, 0.5, 0.3], [0.5, 0.5, 1]) == 0
    blind = jd.models.partial_monitoring([[0.7, 0.3], [0.3, 0.7]], np.eye(2), [[0, 0], [0, 0]])
    assert jd.graves_lai(blind, 0).lower == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rounds": 0}, "rounds is 0"),
        ({"rounds": [10, 2.5]}, r"rounds\[1\] is 2.5"),
        ({"rounds": 5, "goal": jd.goals.ModelEstimation()}, "only regret and PAC"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jd.minimax_regret(jd.models.bernoulli_bandit(MIRRORED), **arguments)


def test_dynamic_programming_ignores_the_laws_of_a_replaced_likelihood():
    class Uninformative(jd.pure.BernoulliBandit):
        def log_likelihood(self, policy, feedback):
            return np.log([0.5, 0.5])

        def kl_from_blend(self, weights):
            return np.zeros(self.shape)

    for family, rounds in ((jd.pure.BernoulliBandit, 11), (Uninformative, 0)):
        table = GapTable.checked(family(MIRRORED), GOALS["regret"], Resources.checked())
        assert CountTree(table, 10).most_rounds == rounds
