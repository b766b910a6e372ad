"""Estimates of a policy's value from a log, and the coverage of their intervals."""

import itertools

import numpy as np
import pytest
from scipy import stats

import jaxdec as jd
from jaxdec.analysis.off_policy import betting
from jaxdec.analysis.off_policy.logs import Log

MEANS = np.array([0.8, 0.5, 0.3])
IPS = {"method": "inverse_propensity"}


def drawn(rng, p):
    return (p.cumsum(axis=-1) < rng.random((*p.shape[:-1], 1))).sum(axis=-1)


def steady_log(rounds=400, p=(0.5, 0.25, 0.25), seed=0):
    rng, p = np.random.default_rng(seed), np.tile(p, (rounds, 1))
    played = drawn(rng, p)
    return played, (rng.random(rounds) < MEANS[played]) * 1.0, p


def width(value):
    return value.upper - value.lower


def assert_covers(values, truth, rate=0.95):
    misses = sum(not value.lower <= truth <= value.upper for value in values)
    assert stats.binom.sf(misses - 1, len(values), 1 - rate) > 0.001


def test_the_estimates_are_the_textbook_ones():
    played, rewards, p = steady_log()
    target, guesses = np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.1, 0.9])
    weights = target[played] / p[0, played]
    plain = jd.off_policy_value(target, played, rewards, p, **IPS)
    assert plain.estimate == pytest.approx(np.mean(weights * rewards))
    assert plain.effective_rounds == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    robust = jd.off_policy_value(target, played, rewards, p, predictions=guesses)
    wanted = target @ guesses + np.mean(weights * (rewards - guesses[played]))
    assert robust.estimate == pytest.approx(wanted)
    assert (robust.guarantee, robust.unsupported) == ("finite-sample", 0)


def test_each_form_of_a_target_gives_the_same_result():
    log = steady_log()
    forms = 1, [0, 1, 0], np.ones(400), np.tile([0.0, 1, 0], (400, 1))
    assert len({jd.off_policy_value(form, *log) for form in forms}) == 1


def test_the_interval_follows_the_rewards_units():
    played, rewards, p = steady_log()
    unit = jd.off_policy_value(1, played, rewards, p)
    moved = jd.off_policy_value(1, played, 10 * rewards - 3, p, reward_range=(-3, 7))
    for field in ("estimate", "lower", "upper"):
        assert getattr(moved, field) == pytest.approx(10 * getattr(unit, field) - 3)


@pytest.mark.slow
def test_on_the_targets_own_log_it_is_nearly_as_tight_as_clopper_and_pearsons():
    ratios = []
    for seed in range(20):
        log = steady_log(1000, (0, 0, 1), seed)
        exact = stats.binomtest(int(log[1].sum()), 1000).proportion_ci()
        ratios.append(width(jd.off_policy_value(2, *log)) / (exact.high - exact.low))
    assert np.mean(ratios) < 1.1


def contextual_log(seed, rounds=400):
    """The log favours arm 0 where it pays, so weighing rounds by its probability would mislead."""
    rng = np.random.default_rng(seed)
    contexts = rng.integers(2, size=rounds)
    means = np.array([[0.95, 0.1], [0.05, 0.9]])[contexts]
    p = np.array([[0.9, 0.1], [0.2, 0.8]])[contexts]
    played = drawn(rng, p)
    return contexts, means, (played, rng.random(rounds) < means[np.arange(rounds), played], p)


@pytest.mark.slow
def test_contexts_do_not_mislead_it_and_predictions_help():
    logs = [contextual_log(seed) for seed in range(30)]
    assert_covers([jd.off_policy_value(0, *log) for *_, log in logs], 0.5)
    assert_covers([jd.off_policy_value(contexts, *log) for contexts, _, log in logs], 0.925)
    plain, good, wrong = (
        [jd.off_policy_value(0, *log, **options(means)) for _, means, log in logs]
        for options in (
            lambda _: IPS,
            lambda m: {"predictions": m},
            lambda m: {"predictions": 1 - m},
        )
    )
    assert_covers(good, 0.5)
    assert_covers(wrong, 0.5)
    assert sum(map(width, good)) < 0.9 * sum(map(width, plain))


def test_the_played_arms_probability_is_enough_and_a_floor_helps():
    played, rewards, p = steady_log(2000)
    chances = p[0, played]
    whole, bare, floored = (
        jd.off_policy_value(1, played, rewards, given, floor=floor)
        for given, floor in [(p, 0), (chances, 0), (chances, 0.25)]
    )
    assert whole.estimate == bare.estimate == floored.estimate
    assert bare.lower < floored.lower < 0.5 < floored.upper < bare.upper


@pytest.mark.parametrize("options", [{}, IPS])
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_missing_arm_is_bounded_and_not_estimated(options, is_whole):
    played, rewards, p = steady_log(2000, (0.5, 0.5, 0))
    given = p if is_whole else p[0, played]
    value = jd.off_policy_value([0.4, 0.4, 0.2], played, rewards, given, **options)
    assert value.estimate is None
    assert value.unsupported == pytest.approx(0.2)
    assert 0.48 < value.lower < 0.52 and 0.72 < value.upper < 0.76
    with pytest.raises(ValueError, match="target is not covered"):
        jd.off_policy_value([0.4, 0.4, 0.2], played, rewards, given, reward_range=None, **options)


def test_an_arm_too_rare_to_be_played_is_not_estimated():
    value = jd.off_policy_value(2, *steady_log(p=(0.5, 0.5 - 1e-9, 1e-9)))
    assert (value.estimate, value.lower, value.upper, value.unsupported) == (None, 0, 1, 1)


def test_without_contexts_the_rounds_that_had_the_arm_are_used():
    log = map(np.concatenate, zip(steady_log(), steady_log(1600, (1, 0, 0)), strict=True))
    value = jd.off_policy_value(2, *log, contextual=False)
    assert value.unsupported == 0.8
    assert value.lower < 0.3 < value.upper < value.lower + 0.35
    assert value.estimate == pytest.approx(0.3, abs=0.1)


def greedy(history):
    """Adapts to the last round, and drops arm 1 after it fails."""
    if not history:
        return [0.5, 0.5]
    return [[0.3, 0.7], [0.9, 0.1], [1, 0], [0.2, 0.8]][2 * history[-1][0] + history[-1][1]]


@pytest.mark.parametrize("scaled", [False, True])
def test_every_bet_is_fair_or_worse_and_is_placed_before_its_round(scaled):
    """These are the conditions of Ville's inequality, checked on every continuation of a log."""
    means, target, rng = [0.6, 0.3], np.array([0.25, 0.75]), np.random.default_rng(0)
    history, laws = [], []
    for _ in range(25):
        laws.append(p := greedy(history))
        chances, ends = [], []
        outcomes = [(arm, paid) for arm, paid in itertools.product([0, 1], [0, 1]) if p[arm]]
        for arm, paid in outcomes:
            played, rewards = np.array([*history, (arm, paid)]).T
            log = Log.checked(np.tile(target, (len(laws), 1)), played, laws, 0, None)
            guesses = betting.running_means(log, rewards, 0.5, contextual=not scaled)
            players = betting.gamblers(log, rewards, guesses, 0.1, scaled=scaled, anytime=False)
            assert sum(player.risk for player in players) == pytest.approx(0.1)
            ends.append([[column[-1] for column in (*g.scores[:2], g.rates)] for g in players])
            chances.append(p[arm] * (means[arm] if paid else 1 - means[arm]))
        values, depths, rates = np.moveaxis(ends, -1, 0)
        assert np.ptp(depths, axis=0).max() == np.ptp(rates, axis=0).max() == 0
        assert (values >= -depths - 1e-12).all()
        np.testing.assert_allclose(chances @ values, target @ (means * (np.array(p) > 0)))
        history.append(outcomes[rng.choice(len(outcomes), p=chances)])


@pytest.mark.parametrize("kind", [betting.Gambler.to_the_end, betting.Gambler.without_end])
def test_the_bound_is_the_end_of_all_the_rejected_means(kind):
    rng, candidates = np.random.default_rng(1), np.linspace(0.001, 1, 2000)
    values = rng.choice([-1, 0.5, 6], 200, p=[0.1, 0.85, 0.05])
    gambler = kind(betting.Scores(values, np.ones(200), np.full(200, 2.0)), 0.05)
    wealth = np.full(2000, 0.05 * gambler.goal)
    for value, rate in zip(values, gambler.rates, strict=True):
        stake = rate * stats.norm.pdf(stats.norm.ppf(wealth))
        gain = np.minimum(stake, 0.95 * wealth / (1 + candidates)) * (value - candidates)
        wealth = np.where(wealth < gambler.goal, np.minimum(wealth + gain, gambler.goal), wealth)
        assert (np.diff(wealth) <= 1e-12).all()
    last = candidates[wealth >= gambler.goal].max()
    assert betting.lower_bound([gambler]) == pytest.approx(last, abs=0.002)


def test_an_anytime_interval_only_narrows():
    log = steady_log()
    values = [
        jd.off_policy_value(1, *(part[:rounds] for part in log), anytime=True)
        for rounds in range(20, 401, 20)
    ]
    assert values[-1].guarantee == "anytime"
    # Bisection rounds each end outwards, by less than this.
    assert np.diff([value.lower for value in values]).min() > -0.002
    assert np.diff([value.upper for value in values]).max() < 0.002
    assert width(values[-1]) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("contextual", [True, False])
def test_unbounded_rewards_get_an_asymptotic_interval(contextual):
    values = []
    for seed in range(200):
        played, _, p = steady_log(seed=seed)
        rewards = 50 + MEANS[played] + np.random.default_rng(1000 + seed).normal(size=400)
        options = {"reward_range": None, "contextual": contextual}
        values.append(jd.off_policy_value(1, played, rewards, p, **options))
    assert {value.guarantee for value in values} == {"asymptotic"}
    assert_covers(values, 50.5)
    assert np.mean(list(map(width, values))) < 1.2 * 2 * 1.96 / np.sqrt(100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (jd.learners.E2D(30.0), {}),
        (jd.learners.ThompsonSampling(), {"floor": 0.02, "batch": 10, "delay": 5}),
    ],
)
def test_it_covers_on_the_logs_of_adaptive_learners(learner, options):
    means = np.vstack([MEANS, np.random.default_rng(0).uniform(0.1, 0.9, (15, 3))])
    models = jd.models.bernoulli_bandit(means)
    runs = jd.run(learner, models, 0, 300, 200, record=("p", "reward"), **options)
    logs = list(zip(runs.played, runs.reward, runs.p, strict=True))
    for target in ([1, 0, 0], [0, 0, 1], np.full(3, 1 / 3)):
        for method in (IPS, {}, {"contextual": False}):
            values = [jd.off_policy_value(target, *log, **method) for log in logs]
            assert_covers(values, MEANS @ target)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": 2}, "target is 2"),
        ({"target": [0.5, 0.2, 0.3]}, "target has shape"),
        ({"target": [0.5, 0.2]}, "target sums to"),
        ({"target": [0, 1, 0], "probabilities": [0.5] * 3}, "could be an arm for each"),
        ({"played": [0, 1, 2]}, r"played\[2\]"),
        ({"rewards": [0, 1]}, "rewards has shape"),
        ({"rewards": [0, 1, 2]}, r"rewards\[2\].*reward_range"),
        ({"rewards": [0, 1, np.nan]}, r"rewards\[2\]"),
        ({"probabilities": [0.5, 0.5]}, "probabilities has shape"),
        ({"probabilities": [[1, 0]] * 3}, r"played\[1\].*no chance"),
        ({"probabilities": [0.5, 0.1, 0.5], "floor": 0.2}, "Lower floor"),
        ({"probabilities": [0.5] * 3, "contextual": False}, "whole distribution"),
        ({"target": [0, 1, 1], "contextual": False}, "changes with the round"),
        ({"predictions": np.zeros((2, 2))}, "predictions has shape"),
        ({"predictions": [0, 0], **IPS}, "only method='doubly_robust'"),
        ({"reward_range": (1, 0)}, "reward_range is"),
        ({"reward_range": None, "anytime": True}, "needs bounded rewards"),
        ({"confidence": 95}, "confidence is 95"),
    ],
)
def test_bad_input_is_named(changes, message):
    log = {"played": [0, 1, 0], "rewards": [1, 0, 1], "probabilities": [[0.5, 0.5]] * 3}
    with pytest.raises(ValueError, match=message):
        jd.off_policy_value(**({"target": 0} | log | changes))


def test_unbounded_rewards_refuse_a_lack_that_only_the_weights_show():
    played = (np.random.default_rng(0).random(20_000) > 0.08).astype(int)
    with pytest.raises(ValueError, match="not covered"):
        jd.off_policy_value(1, played, 100.0 * played, np.ones(20_000), reward_range=None)
