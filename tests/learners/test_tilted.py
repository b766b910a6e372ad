"""`TiltedE2D`, against its definition written out in NumPy, and against its theorem."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxdec as jd
from jaxdec.learners import contenders
from jaxdec.learners.mixtures import best_within_ratio
from jaxdec.models import chunks
from jaxdec.models.observations import UnlistedError
from tests.samples import catalogue

TiltedE2D = jd.learners.TiltedE2D
MEANS = np.random.default_rng(0).uniform(0.1, 0.9, (6, 3))
SHARES = np.concatenate([[0], np.geomspace(1e-9, 1e-2, 2000), np.linspace(0.01, 1, 4000)])


def on_a_grid(regrets, gains, gamma):
    """The least ratio of any two policies' mixture, and the least objective within 1.5 times it."""
    first, second = np.array(list(itertools.permutations(range(len(regrets)), 2))).T[..., None]
    regret, gain = ((1 - SHARES) * x[first] + SHARES * x[second] for x in (regrets, gains))
    ratios = regret**2 / gain
    return ratios.min(), (regret - gamma * gain)[ratios <= 1.499 * ratios.min()].min()


def by_definition(laws, values, weights, groups=None):
    """Each policy's regret, and the mean squared Hellinger distance between two contenders."""
    groups = values.argmax(axis=1) if groups is None else groups
    members = [groups == group for group in np.unique(groups) if weights[groups == group].any()]
    masses = np.array([weights[some].sum() for some in members])
    roots = np.sqrt([np.average(laws[some], 0, weights[some]) for some in members])
    distances = ((roots[:, None] - roots) ** 2).sum(axis=-1)
    gaps = values.max(axis=1, keepdims=True) - values
    return weights @ gaps, np.einsum("b,c,bck->k", masses, masses, distances)


def tables_say(models, weights):
    with jax.enable_x64(True):
        tables = contenders.contender_tables(models)
        return jax.device_get(jax.jit(type(tables).regrets_and_gains)(tables, weights))


def test_the_choice_is_the_best_within_the_limit_on_its_ratio():
    rng, choose = np.random.default_rng(0), jax.jit(best_within_ratio, static_argnums=3)
    for case in range(150):
        regrets, gains = rng.random((2, 6)) ** rng.choice([1, 3, 6], (2, 1)) + 1e-6
        gains, gamma = np.sort(gains) if case % 2 else gains, 10 ** rng.uniform(-2, 4)
        regrets = np.sort(regrets) if case % 2 else regrets
        with jax.enable_x64(True):
            p = np.asarray(choose(regrets, gains, gamma, 1.5))
        least, best = on_a_grid(regrets, gains, gamma)
        assert p.min() >= 0 and p.sum() == pytest.approx(1, abs=1e-14)
        assert (p @ regrets) ** 2 / (p @ gains) <= 1.5 * least * (1 + 1e-9)
        assert p @ (regrets - gamma * gains) <= best + 1e-12 * (1 + gamma)


def outcomes(rng):
    probs = rng.dirichlet(np.full(3, 0.4), (6, 3))
    return jd.models.finite(probs, rng.random((6, 3, 3)))


def monitoring(rng):
    feedback = np.array([[0, 0, 0], [0, 1, 1], [0, 1, 2]])
    return jd.models.partial_monitoring(rng.dirichlet([1] * 3, 6), rng.random((3, 3)), feedback)


def mdps(rng):
    moves, rewards = rng.dirichlet([0.5, 0.5], (6, 1, 2, 2)), rng.random((6, 2, 2, 2)) / 2
    return jd.models.tabular_mdp(moves, [1, 0], rewards, np.eye(2)[rng.integers(2, size=(3, 2, 2))])


def coins(rng):
    return jd.models.bernoulli_bandit(rng.uniform(-0.2, 1.2, (6, 3)).clip(0, 1))


@pytest.mark.parametrize("family", [coins, outcomes, monitoring, mdps])
def test_one_step_of_the_potential_meets_the_theorems_inequality(family):
    """For any weights, tilt and truth, the potential's mean factor is at most 1 + epsilon."""
    rng = np.random.default_rng(1)
    for _ in range(10 if family is mdps else 100):
        models, weights = family(rng), softmax(rng.normal(size=6) * rng.choice([0.1, 2, 8]))
        laws, values, tilt = models.observation_laws(), models.values, rng.uniform(0, 0.5) ** 2
        regrets, gains = tables_say(models, weights)
        expected = np.array(by_definition(laws, values, weights))
        if family is monitoring:
            apart = by_definition(laws, values, weights, np.arange(6))[1]
            expected[1] = np.maximum(expected[1], apart / 10)
        np.testing.assert_allclose((regrets, gains), expected, atol=1e-12)
        gaps = values.max(axis=1, keepdims=True) - values
        factors = np.einsum("m,mk,mko->ko", weights, np.exp(tilt * gaps), laws**0.9)
        # By Hoelder's inequality, this is the mean under the worst of all laws of the observation.
        worst = (factors ** (1 / 0.9)).sum(axis=1) ** 0.9
        assert (worst <= 1 + np.expm1(tilt) * regrets - gains / 20 + 1e-12).all()


def test_without_a_list_of_episodes_each_model_is_a_contender(monkeypatch):
    models, weights = mdps(np.random.default_rng(2)), softmax(np.arange(6.0))
    expected = by_definition(models.observation_laws(), models.values, weights, np.arange(6))

    def unlisted(models):
        raise UnlistedError("there are too many")

    monkeypatch.setattr(contenders, "current_laws", unlisted)
    np.testing.assert_allclose(tables_say(models, weights), expected, atol=1e-12)


def test_an_accelerators_sums_are_the_cpus():
    given = 4, jnp.array([0, 2, 2, 1, 0, 2]), jnp.arange(6.0), jnp.asarray(MEANS)
    pairs = zip(
        contenders._multiplied_sums(*given), contenders._scattered_sums(*given), strict=True
    )
    for product, scatter in pairs:
        np.testing.assert_allclose(product, scatter, rtol=1e-6)


@pytest.mark.parametrize("hedge", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_run_follows_the_definition_and_reports_the_theorem(hedge):
    models, prior = jd.models.bernoulli_bandit(MEANS), softmax(np.arange(6.0))
    record = ["p", "reward", "gamma"]
    runs = jd.run(TiltedE2D(hedge=hedge), models, 1, 60, 1, prior=prior, record=record)
    first = 0.9 * prior + 0.1 / 6 if hedge else prior
    logs, shares, total, excess = np.log(first), np.zeros(3), 100, 0
    gaps, bounds = MEANS.max(axis=1, keepdims=True) - MEANS, runs.regret_bound(0.01)[0]
    for t, (p, arm, reward) in enumerate(
        zip(runs.p[0], runs.played[0], runs.reward[0], strict=True)
    ):
        gamma = 0.6 * total**0.5
        weights = softmax(logs + 0.1 / gamma * gaps @ shares)
        regrets, gains = by_definition(models.observation_laws(), MEANS, weights)
        least, best = on_a_grid(regrets, gains, gamma)
        assert runs.gamma[0, t] == pytest.approx(gamma, rel=1e-10)
        ratio = (p @ regrets) ** 2 / (p @ gains)
        assert ratio <= min(1.5 * least * (1 + 1e-9), 2.25)
        assert p @ (regrets - gamma * gains) <= best + 1e-10
        total, shares = total + ratio, shares + p
        excess += np.expm1(0.1 / gamma) * p @ regrets - p @ gains / 20
        assert bounds[t] == pytest.approx(10 * gamma * (excess - np.log(first[1] * 0.01)), rel=1e-9)
        logs += 0.9 * np.log(MEANS[:, arm] if reward else 1 - MEANS[:, arm])


def test_the_hedge_finds_a_truth_that_the_prior_leaves_out():
    models, record = jd.models.bernoulli_bandit(MEANS), ["p", "reward", "gamma"]
    assert MEANS[0].argmax() != MEANS[1].argmax()
    runs = jd.run(TiltedE2D(), models, 1, 1000, 50, prior=np.eye(6)[0], record=record)
    assert (runs.regret <= runs.regret_bound()).all()
    assert runs.regret[:, -1].max() < 0.1 * 1000 * (MEANS[1].max() - MEANS[1, MEANS[0].argmax()])


def test_the_tilt_reaches_a_model_whose_weight_underflows():
    learner, models = TiltedE2D(), jd.models.bernoulli_bandit([[0.5, 0.9], [0.5, 0.1]])
    with jax.enable_x64(True):
        context = learner.prepare(models)
        state = learner.init(context)
        belief = state.belief._replace(log_weights=jnp.array([-1000.0, 0]), weights=jnp.arange(2.0))
        memory = state.memory._replace(shares=jnp.array([1e6, 0]))
        decision, _ = jax.jit(learner.act)(context, state._replace(belief=belief, memory=memory))
    assert decision.p.tolist() == [0, 1]


@pytest.mark.parametrize(
    "means", [[[0.0, 1, 1]] * 6, np.eye(3).repeat(2, axis=0), np.full((6, 3), 0.5) + 1e-13 * MEANS]
)
def test_degenerate_classes_give_distributions_and_a_finite_bound(means):
    models, record = jd.models.bernoulli_bandit(means), ["p", "reward", "gamma"]
    runs = jd.run(TiltedE2D(), models, None, 60, 8, record=record)
    assert runs.regret.max() <= 2 and np.isfinite(runs.regret_bound()).all()


@pytest.mark.slow
def test_a_game_that_shows_nothing_stays_finite():
    game = jd.models.partial_monitoring(np.eye(2), np.eye(2), np.zeros((2, 2), int))
    runs = jd.run(TiltedE2D(), game, None, 50, 4)
    assert (runs.regret <= runs.regret_bound()).all() and np.isfinite(runs.regret_bound()).all()


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [None, 0.3])
def test_a_class_in_chunks_is_played_as_it_is_whole(monkeypatch, sigma):
    means = np.random.default_rng(0).uniform(0.1, 0.9, (50, 4))
    build = (
        jd.models.bernoulli_bandit
        if sigma is None
        else lambda m: jd.models.gaussian_bandit(m, sigma)
    )
    whole = jd.run(TiltedE2D(), build(means), None, 30, 3, record=["p"])
    for name in ("_MAX_MODELS_WHOLE", "_MAX_ENTRIES_WHOLE"):
        monkeypatch.setattr(chunks, name, 8)
    monkeypatch.setattr(chunks, "_CPU_CHUNK_BYTES", 24 * 4 * 7)
    assert TiltedE2D().streams(build(means))
    parts = jd.run(TiltedE2D(), build(means), None, 30, 3, record=["p"])
    jax.clear_caches()
    np.testing.assert_allclose(parts.p, whole.p, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "models",
    [jd.models.bernoulli_bandit(MEANS), jd.models.beta_bernoulli([2, 1, 3], [1, 4, 2])],
    ids=["finite", "prior"],
)
def test_both_engines_play_alike_and_take_batches_and_delays(models):
    one, many = (jd.run(TiltedE2D(), models, None, 40, 4, vectorise=v) for v in (False, True))
    np.testing.assert_allclose(one.regret, many.regret, atol=1e-7)
    late = jd.run(TiltedE2D(), models, None, 600, 16, batch=5, delay=7)
    assert (late.regret[:, -1] - late.regret[:, -101]).mean() < 2
    with pytest.raises(ValueError, match="feedback before the next decision"):
        late.regret_bound()


@pytest.mark.slow
def test_a_continuous_class_counts_each_round_for_nine_tenths():
    agent = jd.Agent(TiltedE2D(), jd.models.beta_bernoulli([1, 1], [1, 1]))
    agent.observe(reward=[1, 1, 0], policy=[0, 0, 1])
    np.testing.assert_allclose(list(agent.posterior.values()), [[2.8, 1], [1, 1.9]])
    agent = jd.Agent(TiltedE2D(), jd.models.linear_gaussian(np.eye(2), [0, 0], np.eye(2), 1))
    agent.observe(reward=[3], policy=[0])
    np.testing.assert_allclose(agent.posterior["mean"], [2.7 / 1.9, 0])


@pytest.mark.slow
def test_the_rewards_units_change_no_decision():
    def run(unit):
        arms = jd.models.linear_gaussian(MEANS, np.zeros(3), unit**2 * np.eye(3), unit)
        return jd.run(TiltedE2D(), arms, None, 50, 4)

    np.testing.assert_allclose(run(2.0**20).regret / 2.0**20, run(1.0).regret, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("models", "truth", "gap"),
    [
        (jd.models.bernoulli_bandit([[0.5, 0.6], [0.5, 0.4]]), 0, 0.1),
        (jd.models.beta_bernoulli([1, 1], [1, 12]), [0.4, 0.7], 0.3),
    ],
    ids=["known arm", "beta tail"],
)
def test_it_does_not_stick_on_a_tempting_arm(models, truth, gap):
    runs = jd.run(TiltedE2D(), models, truth, 5000, 40, record_every=500)
    assert (runs.regret[:, -1] - runs.regret[:, -2]).max() < gap * 500 / 2
    assert runs.regret[:, -1].mean() < 20


@pytest.mark.slow
def test_it_learns_where_averaging_cancels_the_signal():
    """The third action shows a coin, whose bias in the first two models averages to the third's."""
    laws = [np.kron(side, [q, 1 - q]) for side, q in (([1, 0], 0.1), ([1, 0], 0.9), ([0, 1], 0.5))]
    rewards, feedback = [[1, 1, 0, 0], [0, 0, 1, 1], [0] * 4], [[0] * 4, [0] * 4, [0, 1, 0, 1]]
    runs = jd.run(TiltedE2D(), jd.models.partial_monitoring(laws, rewards, feedback), 2, 2000, 16)
    assert runs.regret[:, -1].mean() < 100 and (runs.regret <= runs.regret_bound()).all()


class Deaf(TiltedE2D):
    def update(self, context, state, policy, feedback):
        return state


class Magnified(jd.goals.Regret):
    def losses(self, models, truths):
        return 1e4 * super().losses(models, truths)


class Overriding(TiltedE2D):
    def decide(self, view):
        return super().decide(view).replace(p=jnp.eye(3)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "models", "options", "cause"),
    [
        (TiltedE2D(), jd.models.gaussian_bandit(MEANS, 0.5), {}, "normal rewards"),
        (TiltedE2D(), jd.models.beta_bernoulli([1, 1], [1, 1]), {}, "only draws"),
        (TiltedE2D(goal=jd.goals.PAC()), None, {}, "goal Regret"),
        (Deaf(), None, {}, "Deaf overrides"),
        (TiltedE2D(goal=Magnified()), None, {}, "goal Regret"),
        (TiltedE2D(), catalogue.tabular_cover(), {}, "On a cover"),
        (Overriding(), None, {}, "Overriding overrides"),
        (TiltedE2D(), None, {"floor": 0.01}, "floor"),
        (TiltedE2D(), None, {"truth": jd.models.bernoulli_bandit(MEANS[:1])}, "in the class"),
        (TiltedE2D(hedge=False), None, {"truth": 1, "prior": np.eye(6)[0]}, "weight on the truth"),
    ],
)
def test_the_bound_names_the_hypothesis_that_fails(learner, models, options, cause):
    models = jd.models.bernoulli_bandit(MEANS) if models is None else models
    runs = jd.run(learner, models, **{"truth": None, "rounds": 3, "seeds": 1} | options)
    with pytest.raises(ValueError, match=cause):
        runs.regret_bound()


def test_bad_input_is_refused():
    for options in ({"hedge": 0.5}, {"draws": 1}, {"estimator": jd.estimators.Vovk()}):
        with pytest.raises(ValueError, match=next(iter(options))):
            TiltedE2D(**options)
    unknown = jd.models.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], np.eye(2), horizon=2)
    for learner, models, cause in [
        (TiltedE2D(draws=8), jd.models.bernoulli_bandit(MEANS), "used whole"),
        (TiltedE2D(), unknown, "no fixed list"),
        (TiltedE2D(), jd.models.classification([[0.0], [1.0]], [0, 1]), "On a stream"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jd.Agent(learner, models)
