"""A rule that is written once, outside the package, gets all that a built-in one does."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxdec as jd
from tests.support import classes, continuous, streams

L = jd.learners
MEANS = classes.bandit_means()
KINDS = {
    "finite": lambda: jd.models.bernoulli_bandit(MEANS),
    "prior": continuous.beta,
    "MDP prior": continuous.mdps,
    "stream": streams.shop,
}


def in_each_kind(test):
    return pytest.mark.slow(pytest.mark.parametrize("kind", KINDS)(test))


class Sampling(L.Rule):
    """Thompson sampling with a wider draw, which also counts its decisions."""

    width: float = 1.0

    default_oracle = streams.LINEAR

    def first_memory(self, view):
        return jnp.zeros(())

    def decide(self, view):
        scores = view.means() + self.width * (view.draw() - view.means())
        return view.decision(view.evenly_best(scores)).replace(memory=view.memory + 1)


@in_each_kind
def test_a_users_rule_passes_the_check_and_learns(kind):
    models = KINDS[kind]()
    jd.check(Sampling(), models, rounds=3)
    runs = jd.run(Sampling(), models, None, 600, 16)
    early, late = np.diff(runs.regret[:, [0, 20, 300, 599]].mean(axis=0))[[0, 2]] / (20, 299)
    assert late < early / 2


@in_each_kind
def test_a_users_rule_gets_sweeps_both_engines_storage_and_agents(kind, tmp_path):
    models, learner = KINDS[kind](), Sampling(np.array([1.0, 2.0]))
    whole = jd.run(learner, models, None, 12, 3)
    np.testing.assert_array_equal(whole.played[0], jd.run(Sampling(), models, None, 12, 3).played)
    vectorised = jd.run(learner, models, None, 12, 3, vectorise=True)
    np.testing.assert_allclose(vectorised.regret, whole.regret, atol=1e-9)
    jd.run(learner, models, None, 12, 2, out=tmp_path / "out")
    resumed = jd.run(learner, models, None, 12, 3, out=tmp_path / "out")
    np.testing.assert_array_equal(resumed.regret, whole.regret)
    agent = jd.Agent(Sampling(), models)
    shown = {"context": np.zeros(models.units.feature_shape)} if kind == "stream" else {}
    agent.act(**shown)
    agent.save(tmp_path / "agent.npz")
    assert jd.Agent.load(tmp_path / "agent.npz", Sampling(), models).act(**shown) == agent.act(
        **shown
    )


class PassesThrough(L.ThompsonSampling):
    def act(self, context, state):
        return super().act(context, state)

    def update(self, context, state, policy, feedback):
        return super().update(context, state, policy, feedback)


@in_each_kind
def test_a_subclass_that_only_calls_super_plays_as_its_base_does(kind):
    own, built_in = (
        jd.run(k(), KINDS[kind](), None, 12, 3) for k in (PassesThrough, L.ThompsonSampling)
    )
    np.testing.assert_array_equal(own.played, built_in.played)


class Shows(L.Rule):
    """Its output is what the view shows."""

    def decide(self, view):
        shown = jnp.stack([view.means(), view.deviations(), view.upper_quantiles(0.3)])
        return L.Decision(view.evenly_best(view.means()), shown)


def test_a_view_of_a_finite_class_shows_its_weighted_moments():
    weights = np.array([0.1, 0.15, 0.2, 0.22, 0.33])
    means, deviations, quantiles = jd.Agent(Shows(), KINDS["finite"](), prior=weights).output
    np.testing.assert_allclose(means, weights @ MEANS)
    np.testing.assert_allclose(deviations, np.sqrt(weights @ (MEANS - means) ** 2))
    assert np.all((weights @ (quantiles < MEANS) <= 0.3) & (weights @ (quantiles <= MEANS) > 0.29))


@pytest.mark.slow
def test_a_view_of_a_prior_shows_its_moments():
    law = stats.beta([2, 30], [5, 10])
    means, deviations, quantiles = jd.Agent(Shows(), jd.models.beta_bernoulli(*law.args)).output
    np.testing.assert_allclose([means, quantiles], [law.mean(), law.isf(0.3)], rtol=1e-6)
    np.testing.assert_allclose(deviations, law.std(), rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("has_particles", [False, True])
def test_a_view_of_a_normal_prior_shows_its_moments(has_particles):
    features = continuous.FEATURES
    variances = np.diag(features @ continuous.COVARIANCE @ features.T)
    law = stats.norm(features @ continuous.MEAN, np.sqrt(variances))
    models = continuous.linear_particles(0.5) if has_particles else continuous.linear()
    wanted, error = [law.mean(), law.std(), law.isf(0.3)], 0.4 if has_particles else 1e-9
    np.testing.assert_allclose(jd.Agent(Shows(), models).output, wanted, atol=error)


class ShowsItsSample(L.Rule):
    """Its output is what the view shows, and then the same of the view's sample."""

    default_oracle = streams.LINEAR

    def decide(self, view):
        models, log_weights = view.sample(4000)
        weights, values = jax.nn.softmax(log_weights), models.policy_values()
        shown = view.means(), view.deviations(), jnp.full_like(view.means(), 0.3)
        deviations = jnp.sqrt(weights @ (values - weights @ values) ** 2)
        sampled = weights @ values, deviations, weights @ (values > view.upper_quantiles(0.3))
        return L.Decision(view.evenly_best(view.means()), jnp.array([shown, sampled]))


@pytest.mark.slow
def test_a_sample_on_a_stream_has_the_views_moments():
    features, rewards, _ = streams.items()
    agent = jd.Agent(ShowsItsSample(), streams.shop())
    agent.observe(reward=rewards[:20, 0], policy=np.zeros(20, int), context=features[:20])
    agent.act(context=features[20])
    shown, sampled = agent.decision.output
    np.testing.assert_allclose((sampled[0] - shown[0]) / shown[1], 0, atol=0.06)
    np.testing.assert_allclose(sampled[1:], shown[1:], rtol=0.08)


@pytest.mark.slow
def test_draws_from_a_finite_class_follow_the_exact_law():
    models = KINDS["finite"]()
    arms = jd.Agent(Sampling(), models).act(count=4000)
    exact = jd.Agent(L.ThompsonSampling(), models).decision.p
    np.testing.assert_allclose(np.bincount(arms, minlength=4) / 4000, exact, atol=0.03)


class AlwaysFirst(L.Rule):
    """Takes action 0 or action 1 throughout, which may be in no list."""

    chooses_policies = True

    def decide(self, view):
        models, _ = view.candidates(1)
        tables = jnp.broadcast_to(jnp.eye(2)[:, None, None], (2, *models.layout))
        return view.decision(jnp.array([0.75, 0.25]), among=models.with_policies(tables))


@pytest.mark.slow
@pytest.mark.parametrize("is_finite", [True, False])
def test_a_rule_may_choose_its_own_mdp_policies(is_finite):
    prior = continuous.mdps()
    models, truth = (
        (prior.draws(3), prior.draws(3).take(np.array([1])))
        if is_finite
        else (prior, prior.truths([0]))
    )
    jd.check(AlwaysFirst(), models, rounds=3)
    runs = jd.run(AlwaysFirst(), models, 1 if is_finite else None, 10, [0])
    steps, states, _ = truth.layout
    every = np.eye(2)[np.array(list(itertools.product((0, 1), repeat=steps * states)))]
    values = truth.with_policies(every.reshape(-1, steps, states, 2)).values[0]
    lost = values.max() - 0.75 * values[0] - 0.25 * values[-1]
    assert runs.regret[0, -1] == pytest.approx(10 * lost, rel=1e-5) and runs.policies is None
    agent = jd.Agent(AlwaysFirst(), models)
    action = agent.act()
    assert (agent.policies[action, :, :, action] == 1).all()


def test_own_policies_need_mdps():
    with pytest.raises(ValueError, match="needs a class of MDPs"):
        jd.Agent(AlwaysFirst(), KINDS["finite"]())


class IgnoresTheOffer(L.Rule):
    default_oracle = streams.LINEAR

    def decide(self, view):
        return view.decision(jax.nn.softmax(view.means()))


@pytest.mark.slow
def test_the_check_finds_a_fault_that_only_a_stream_shows():
    jd.check(IgnoresTheOffer())
    with pytest.raises(ValueError, match="not on offer"):
        jd.check(IgnoresTheOffer(), streams.shop())


def test_a_learner_of_a_users_own_is_handed_the_stream():
    class Last(L.Uniform):
        def on_stream(self, stream):
            return self

        def act(self, context, state):
            assert isinstance(context, jd.models.Stream)
            return L.Decision(*[jnp.eye(context.arms)[-1]] * 2), state

    assert jd.Agent(Last(), streams.wedges()).act(context=streams.points()[0][0]) == 2


def test_only_learners_that_solve_take_solver_settings():
    kinds = [getattr(L, name) for name in L.__all__ if name not in ("Decision", "View")]
    takers = {k.__name__ for k in kinds if "solver" in {f.name for f in dataclasses.fields(k)}}
    assert takers == {"E2D", "AnytimeE2D", "DigDEC", "OptimisticE2D"}


class Listed(L.Rule):
    chooses_policies = True

    def decide(self, view):
        return view.best_of_draw()


@pytest.mark.slow
def test_a_rule_that_chooses_policies_still_sees_the_list_and_learns_as_others_do():
    sea = jd.models.deep_sea(2, size=2)
    own, usual = (
        jd.run(rule, sea, 0, 20, 4, record="posterior") for rule in (Listed(), L.ThompsonSampling())
    )
    np.testing.assert_allclose(own.posterior, usual.posterior, atol=1e-12)
    np.testing.assert_allclose(own.regret, usual.regret, atol=1e-12)


class Forgetful(AlwaysFirst):
    chooses_policies = False


class EveryAction(AlwaysFirst):
    def decide(self, view):
        decision = super().decide(view)
        return decision.replace(policies=jnp.ones_like(decision.policies))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "words"), [(Forgetful(), "set chooses_policies"), (EveryAction(), "distribution")]
)
def test_policies_that_cannot_be_played_are_refused(rule, words):
    sea = jd.models.deep_sea(2, size=2)
    with pytest.raises(ValueError, match=words):
        jd.run(rule, sea, 0, 2, 1)
    with pytest.raises(ValueError, match=words):
        jd.Agent(rule, sea).act()


@pytest.mark.parametrize("is_finite", [True, False])
def test_square_cb_takes_a_normal_classs_noise(is_finite):
    means = np.array([0.7, 0.3])
    models = jd.models.linear_gaussian(np.eye(2), means, np.eye(2), sigma=2)
    models = jd.models.gaussian_bandit([means], 2) if is_finite else models
    worse = jd.Agent(L.SquareCB(), models).decision.p[1]
    assert worse == pytest.approx(1 / (2 + 10 * np.sqrt(2) / 2 * 0.4))
