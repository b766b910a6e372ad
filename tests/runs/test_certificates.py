"""`regret_certificate`, against brute force and SciPy's optimiser, and how often it fails."""

import pickle

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import betaln, logsumexp, softmax, xlogy

import jaxdec as jd
from jaxdec.models.plausible import base, finite
from tests.samples import catalogue

L = jd.learners
MEANS = np.random.default_rng(0).uniform(0.1, 0.9, (6, 3))
RECORD = ["p", "reward", "gamma"]


def by_brute_force(values, fits, shares, delta, prior=None):
    weights = np.full(len(fits), 1 / len(fits)) if prior is None else 0.9 * prior + 0.1 / len(fits)
    is_plausible = fits >= logsumexp(fits, b=weights) + np.log(delta)
    return ((values.max(axis=1, keepdims=True) - values) @ shares)[is_plausible].max()


def coin_fits(means, arms, rewards):
    return (xlogy(rewards, means[:, arms]) + xlogy(1 - rewards, 1 - means[:, arms])).sum(axis=1)


def told(models, arms, rewards):
    agent = jd.Agent(L.Uniform(), models)
    agent.observe(reward=rewards, policy=arms)
    return agent


@pytest.mark.parametrize("means", [MEANS, np.round(2 * MEANS) / 2], ids=["inside", "at the ends"])
def test_a_runs_certificate_is_the_largest_plausible_regret(means, monkeypatch):
    prior, models = softmax(np.arange(6.0)), jd.models.bernoulli_bandit(means)
    runs = jd.run(L.TiltedE2D(), models, None, 60, 8, prior=prior, record=RECORD)
    monkeypatch.setattr(base, "ENTRIES_AT_ONCE", 27)  # three models and some seeds at a time
    for delta in (0.5, 0.05, 1e-6):
        expected = [
            by_brute_force(means, coin_fits(means, arms, rewards), p.sum(axis=0), delta, prior)
            for arms, rewards, p in zip(runs.played, runs.reward, runs.p, strict=True)
        ]
        np.testing.assert_allclose(runs.regret_certificate(delta), expected, 1e-12, 1e-12)
    assert (runs.regret[:, -1] <= runs.regret_certificate(1e-6)).all()


def random_mdps(size, *steps):
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet([1, 1], (size, *steps, 2, 2)), rng.random((size, 2, 2)) / 3
    policies = np.eye(2)[rng.integers(2, size=(3, 3, 2))]
    return jd.models.tabular_mdp(moves, rng.dirichlet([1, 1], size), rewards, policies)


def outcomes():
    rng = np.random.default_rng(0)
    return jd.models.finite(rng.dirichlet([1, 1], (6, 3)), rng.random((6, 3, 2)))


FAMILIES = {
    "normal": (lambda: jd.models.gaussian_bandit(MEANS, 0.3), True),
    "outcomes": (outcomes, True),
    "monitoring": (lambda: jd.models.apple_tasting(9), True),
    "stationary MDPs": (lambda: random_mdps(12), True),
    "changing MDPs": (lambda: random_mdps(12, 2), True),
    "few MDPs": (lambda: random_mdps(3, 2), False),
    "contexts": (
        lambda: jd.models.contextual_bandit(MEANS.reshape(3, 2, 3)[[0, 1, 2, 0]], [0.3, 0.7]),
        True,
    ),
    "POMDPs": (lambda: jd.models.tiger(2), False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_familys_counts_give_its_own_likelihood(name):
    models, is_counted = FAMILIES[name][0](), FAMILIES[name][1]
    agent, fits, plays = jd.Agent(L.Uniform(), models), 0, np.zeros(models.shape[1])
    assert (agent._experience.setup.tally.free is not None) == is_counted

    @jax.jit
    def play(models, policy, key):
        feedback = models.sample(1, policy, models.draw_noise(key))
        return feedback, models.log_likelihood(policy, feedback)

    for number in range(25):
        plays[policy := agent.act()] += 1
        with jax.enable_x64(True):
            (seen, reward), fit = jax.device_get(play(models, policy, jax.random.key(number)))
        scale = getattr(models, "scale", None)
        reward = reward if scale is None else scale.offset + scale.unit * reward
        agent.observe(seen, reward if reward.size else None)
        fits = fits + fit
        for delta in (0.9, 0.3, 0.01):
            expected = by_brute_force(models.values, fits, plays, delta)
            assert agent.regret_certificate(delta) == pytest.approx(expected, rel=1e-9, abs=1e-12)


def largest_by_scipy(means_of, log_likelihood, bar, plays, start, bounds=None):
    plausible = {"type": "ineq", "fun": lambda x: log_likelihood(means_of(x)) - bar}

    def largest(best):
        def loss(x):
            return -plays @ (means_of(x)[best] - means_of(x)) / plays.sum()

        options = {"bounds": bounds, "constraints": plausible, "tol": 1e-12}
        return -plays.sum() * optimize.minimize(loss, start, method="SLSQP", **options).fun

    return max(map(largest, range(len(plays))))


@pytest.mark.parametrize("seed", range(4))
def test_on_beta_arms_it_is_the_maximum_over_all_means(seed):
    rng = np.random.default_rng(seed)
    alpha, beta = rng.uniform(1, 5, (2, 3))
    arms = rng.choice(3, 50, p=[0.7, 0.3, 0] if seed % 2 else [0.6, 0.3, 0.1])
    rewards = rng.random(50) < np.array([1.0 if seed > 1 else 0.6, 0.4, 0.5])[arms]
    plays, wins = np.bincount(arms, minlength=3), np.bincount(arms, rewards, 3)
    own = (betaln(alpha + wins, beta + plays - wins) - betaln(alpha, beta)).sum()
    flat = betaln(1 + wins, 1 + plays - wins).sum()
    expected = largest_by_scipy(
        lambda x: x,
        lambda means: coin_fits(means[None], arms, 1.0 * rewards)[0],
        logsumexp([own, flat], b=[0.9, 0.1]) + np.log(0.05),
        plays,
        (wins + 0.5) / (plays + 1),
        [(1e-10, 1 - 1e-10)] * 3,
    )
    found = told(jd.models.beta_bernoulli(alpha, beta), arms, rewards).regret_certificate(0.05)
    assert expected - 1e-8 <= found <= expected + 1e-5


@pytest.mark.parametrize("seed", range(3))
def test_on_a_linear_bandit_it_is_the_maximum_over_all_parameters(seed):
    rng = np.random.default_rng(seed)
    features, mean, arms = rng.normal(size=(4, 3)), rng.normal(size=3), np.arange(20) % 3
    features[:, 2] = features[:, :2].sum(axis=1) if seed else features[:, 2]  # a redundant column
    covariance = np.diag([1, 2, 0 if seed == 2 else 3])
    rewards, pulled = features[arms] @ [1, 0, -1] + rng.normal(0, 0.5, 20), features[arms]
    evidences = [
        stats.multivariate_normal.logpdf(
            rewards, pulled @ mean, wider * pulled @ covariance @ pulled.T + 0.25 * np.eye(20)
        )
        for wider in (1, 10)
    ]
    expected = largest_by_scipy(
        lambda theta: features @ theta,
        lambda means: stats.norm.logpdf(rewards, means[arms], 0.5).sum(),
        logsumexp(evidences, b=[0.9, 0.1]) + np.log(0.05),
        np.bincount(arms, minlength=4),
        np.linalg.lstsq(pulled, rewards)[0],
    )
    units = np.array([1e-6, 1, 1e6])
    for unit in (np.ones(3), units):
        prior = mean / unit, covariance / unit / unit[:, None]
        agent = told(jd.models.linear_gaussian(features * unit, *prior, 0.5), arms, rewards)
        assert agent.regret_certificate(0.05) == pytest.approx(expected, rel=1e-6)


def test_on_a_linear_bandit_it_is_infinite_until_the_pulled_arms_span():
    agent = jd.Agent(L.Uniform(), jd.models.linear_gaussian(np.eye(4, 3), [0, 0, 0], np.eye(3), 1))
    assert agent.regret_certificate() == 0
    agent.observe(reward=[1, 0, 0], policy=[0, 1, 3])
    assert agent.regret_certificate() == np.inf
    agent.observe(reward=[1], policy=[2])
    assert 0 < agent.regret_certificate() < np.inf


@pytest.mark.parametrize("speck", [1e-320, 1e-30, 0.1 + 0.2 - 0.3, 1e-12])
def test_a_reward_within_rounding_of_an_end_changes_nothing(speck):
    def certificate(first):
        arms = jd.models.beta_bernoulli([1, 1], [1, 1])
        return told(arms, [1] + [0] * 100, [first] + [1, 0] * 50).regret_certificate()

    assert certificate(speck) == pytest.approx(certificate(0))
    assert certificate(1 - speck) == pytest.approx(certificate(1))


def test_a_later_change_to_the_users_array_does_not_reach_it():
    means = MEANS.copy()
    runs = jd.run(L.TiltedE2D(), jd.pure.BernoulliBandit(means), None, 60, 8, record=RECORD)
    before = runs.regret_certificate()
    means[:] = 0.5
    np.testing.assert_array_equal(runs.regret_certificate(), before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "models",
    [
        lambda: jd.models.beta_bernoulli([1, 1], [1, 1]).draws(5),
        catalogue.tabular_cover,
        catalogue.hybrid,
        catalogue.control,
    ],
)
def test_an_agent_has_none_if_its_class_cannot_hold_the_real_truth(models):
    with pytest.raises(ValueError, match="one fixed truth among the listed models"):
        jd.Agent(L.Uniform(), models()).regret_certificate()


def test_an_agent_counts_draws_whose_results_have_not_come(tmp_path):
    models = jd.models.bernoulli_bandit(MEANS)
    agent = told(models, [0, 0], [1, 0])
    drawn = agent.act(count=9)
    agent.observe(reward=np.ones(4), policy=drawn[5:])
    fits = coin_fits(MEANS, np.r_[0, 0, drawn[5:]], np.r_[1, 0, np.ones(4)])
    expected = by_brute_force(MEANS, fits, np.bincount(np.r_[0, 0, drawn], minlength=3), 0.2)
    agent.save(tmp_path / "agent.npz")
    for each in (agent, jd.Agent.load(tmp_path / "agent.npz", L.Uniform(), models)):
        assert each.regret_certificate(0.2) == pytest.approx(expected)


def test_an_agent_whose_data_reject_its_class_has_none():
    with pytest.warns(jd.MisfitWarning):
        agent = told(jd.models.bernoulli_bandit(MEANS), np.zeros(200, int), np.ones(200))
    with pytest.raises(ValueError, match="rejected at round"):
        agent.regret_certificate()


ON_FINITE = [
    *(L.TiltedE2D(), L.ThompsonSampling(), L.InformationDirectedSampling(), L.AnytimeE2D()),
    *(L.E2D(10), L.Greedy(), L.EpsilonGreedy(), L.Uniform(), L.UCB(), L.KLUCB(), L.BayesUCB()),
    *(L.InverseGapWeighting(), L.SquareCB(), L.FastCB(), L.MOPS(10), L.OMLE(), L.LinUCB()),
]
CLASSES = {
    "finite": lambda: jd.models.linear_bandit(MEANS, np.eye(3)),
    "beta": lambda: jd.models.beta_bernoulli([1, 1, 9], [1, 9, 1]),
    "linear": lambda: jd.models.linear_gaussian(MEANS[:3, :2], [2, -2], np.eye(2), 1),
}
LATE = {"batch": 4, "delay": 9, "floor": 0.01}
TRUTHS = {"finite": None, "beta": [0.4, 0.6, 0.5], "linear": [-1, 0.5]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "learner", "options"),
    [
        *(("finite", learner, {}) for learner in ON_FINITE),
        ("finite", L.DigDEC(1.0), {}),
        ("finite", L.OptimisticE2D(10), {}),
        ("finite", L.TiltedE2D(), LATE),
        *((name, L.TiltedE2D(draws=8), LATE) for name in ("beta", "linear")),
        *(
            (name, learner, {})
            for name in ("beta", "linear")
            for learner in (L.EpsilonGreedy(), L.ThompsonSampling())
        ),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, L.Learner) else str(value),
)
def test_it_fails_on_at_most_delta_of_the_seeds(name, learner, options):
    runs = jd.run(learner, CLASSES[name](), TRUTHS[name], 40, 2000, record_every=40, **options)
    for delta in (0.5, 0.05):
        assert np.mean(runs.regret[:, -1] > runs.regret_certificate(delta)) <= delta
    assert np.isfinite(runs.regret_certificate()).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSES)
def test_it_survives_storage_shards_pickling_and_the_other_engine(name, tmp_path):
    given = L.EpsilonGreedy([0.2, 0.5]), CLASSES[name](), None, 30, 4
    runs = jd.run(*given)
    for shard in range(2):
        jd.run(*given, out=tmp_path, shard=(shard, 2), record_every=7)
    assert runs.regret_certificate().shape == (2, 4)
    for same in (
        jd.load(tmp_path),
        pickle.loads(pickle.dumps(runs)),
        jd.run(*given, vectorise=True),
    ):
        np.testing.assert_allclose(same.regret_certificate(), runs.regret_certificate(), rtol=1e-9)


def test_a_class_too_large_to_store_needs_the_call_again(tmp_path, monkeypatch):
    monkeypatch.setattr(finite, "_MAX_STORED_ENTRIES", 10)
    given = L.TiltedE2D(), jd.models.bernoulli_bandit(MEANS), None, 60, 8
    first = jd.run(*given, record=RECORD, out=tmp_path).regret_certificate()
    with pytest.raises(ValueError, match="repeat the call"):
        jd.load(tmp_path).regret_certificate()
    again = jd.run(*given, record=RECORD, out=tmp_path)
    np.testing.assert_array_equal(again.regret_certificate(), first)


@pytest.mark.slow
def test_a_later_change_to_the_users_code_does_not_reach_it():
    scale = [1.0]

    class Scaled(jd.pure.BernoulliBandit):
        def policy_values(self):
            return scale[0] * super().policy_values()

    runs = jd.run(L.Uniform(), Scaled(MEANS), 0, 30, 4)
    scale[0] = 0.1
    plain = jd.run(L.Uniform(), jd.models.bernoulli_bandit(MEANS), 0, 30, 4)
    np.testing.assert_allclose(runs.regret_certificate(), plain.regret_certificate())


@pytest.mark.slow
def test_truths_from_another_prior_on_the_same_class_have_one():
    other = jd.models.beta_bernoulli([1, 1, 1], [1, 1, 1])
    runs = jd.run(L.Uniform(), CLASSES["beta"](), other, 30, 20)
    assert (runs.regret[:, -1] <= runs.regret_certificate(0.001)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "models", "truth", "cause"),
    [
        (L.Uniform(), CLASSES["finite"], lambda: jd.models.bernoulli_bandit(MEANS[:1]), "outside"),
        (
            L.Uniform(),
            CLASSES["linear"],
            lambda: jd.models.linear_gaussian(np.eye(3), [0] * 3, np.eye(3), 1),
            "outside",
        ),
        (L.Uniform(goal=jd.goals.Preference()), CLASSES["finite"], None, "gaps between values"),
        (
            L.Uniform(),
            lambda: jd.models.classification([[0.0], [1.0]], [0, 1]),
            None,
            "must be finite",
        ),
        (
            L.ThompsonSampling(),
            lambda: jd.models.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], np.eye(2), 2),
            None,
            "fixed list",
        ),
    ],
)
def test_it_refuses_where_it_does_not_hold(learner, models, truth, cause):
    runs = jd.run(learner, models(), truth and truth(), 3, 1)
    with pytest.raises(ValueError, match=cause):
        runs.regret_certificate()


@pytest.mark.parametrize("delta", [0, 1.5, np.nan, [0.1, 0.2]])
def test_a_bad_delta_is_refused(delta):
    with pytest.raises(ValueError, match="delta"):
        told(jd.models.bernoulli_bandit(MEANS), [0, 0], [1, 0]).regret_certificate(delta)
