"""An outside family is treated as a built-in one, and no subclass inherits a false fact."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from tests.objectives.test_large_classes import assert_certified_on, largest_array, regret_game

# A table of this size is 34 MB, and just large enough to be streamed.
SIZE, ARMS = 66_002, 64
MEANS = np.array([[0.7, 0.3], [0.4, 0.6]])


class Unstated(jd.models.ModelClass):
    """Arm k of model n is a coin, with the chance `tastes[n] . items[k]`."""

    tastes: jax.Array
    items: jax.Array = dataclasses.field(metadata=jd.pure.SHARED)

    def policy_values(self):
        return jnp.asarray(self.tastes) @ self.items.T

    def rl_divergence(self, others, weights, *, mixture):
        means = others.policy_values()
        centre = weights @ means
        variance = 0 if mixture else weights @ (means - centre) ** 2
        return (self.policy_values() - centre) ** 2 + variance

    def hellinger_divergence(self, others, weights, *, mixture):
        roots, laws = jnp.sqrt(self.traced_laws()), others.traced_laws()
        if mixture:
            return ((roots - jnp.sqrt(jnp.tensordot(weights, laws, 1))) ** 2).sum(-1)
        return jnp.einsum("m,nmko->nk", weights, (roots[:, None] - jnp.sqrt(laws)) ** 2)

    def observation_log_likelihood(self, policy, observation):
        return jnp.zeros(len(self.tastes))

    def mean_rewards(self, policy, observation):
        return self.tastes @ jnp.asarray(self.items)[policy]

    def log_likelihood(self, policy, feedback):
        heads = self.mean_rewards(policy, None)
        return jnp.log(jnp.where(feedback.reward > 0, heads, 1 - heads))

    def sample(self, model, policy, noise):
        heads = jax.random.uniform(noise) < self.mean_rewards(policy, None)[model]
        return jd.models.Feedback(None, heads.astype(float))

    def l1_divergence(self, others):
        return jnp.abs(self.policy_values()[:, None] - others.policy_values())

    def observation_laws(self):
        return np.stack([self.values, 1 - self.values], axis=-1)

    def traced_laws(self):
        return jnp.stack([self.policy_values(), 1 - self.policy_values()], axis=-1)


class Coins(Unstated):
    def matches_bernoulli_bandit(self, divergence):
        return True

    def l1_divergence_constant(self, divergence):
        return 1

    def facts(self):
        return jd.models.Facts(shown_reward_range=1)


def arrays(size, arms):
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.ones(3), size), rng.uniform(size=(arms, 3))


def both(size, arms):
    tastes, items = arrays(size, arms)
    return Coins(tastes, items), jd.models.bernoulli_bandit(tastes @ items.T)


def scaled(family, method, factor):
    def changed(self, *arguments, **keywords):
        return factor * getattr(family, method)(self, *arguments, **keywords)

    return type("Scaled", (family,), {method: changed})


def as_family(family, models):
    return family(**vars(models))


# On more than 128 models there is no branch and bound to make up for a missing fact.
@pytest.mark.slow
@pytest.mark.parametrize("divergence", ["rl", "hellinger"])
def test_an_outside_family_gets_the_same_worst_case(divergence):
    found, wanted = (
        jd.worst_case_dec(models, 1000, divergence=divergence, mixture=True, steps=0)
        for models in both(130, 6)
    )
    assert found.upper_from == wanted.upper_from == "rank of the values"
    np.testing.assert_allclose([found.lower, found.upper], [wanted.lower, wanted.upper], atol=1e-9)


@pytest.mark.slow
def test_a_family_that_states_nothing_gets_a_weaker_bound():
    found = jd.worst_case_dec(Unstated(*arrays(130, 6)), 1000, mixture=True, steps=0)
    assert found.upper_from == "minimax loss"


def test_an_outside_family_gets_the_same_bound_for_model_estimation():
    goal = jd.goals.ModelEstimation()
    assert [goal.policy_count_rate(models, "rl", False) for models in both(130, 6)] == [1.5, 1.5]


@pytest.mark.slow
def test_an_outside_family_gets_the_same_worst_case_of_dig_dec():
    found, wanted = (
        jd.worst_case_dig_dec(models, 0.01, "best_policy", "none", steps=0) for models in both(5, 3)
    )
    assert found.upper_from == wanted.upper_from == "information ratio"
    np.testing.assert_allclose(found.upper, wanted.upper, atol=1e-9)


@pytest.mark.slow
def test_an_outside_family_is_streamed_by_dec():
    (outside, _), weights = both(SIZE, ARMS), np.full(SIZE, 1 / SIZE)
    found = jd.dec(outside, 100, weights, memory="30MB")
    payoff = regret_game(outside.values, 100, weights)
    assert_certified_on(payoff, found.p, found.nu, found.lower, found.upper)


@pytest.mark.slow
def test_an_outside_family_is_streamed_by_run():
    outside, _ = both(SIZE, ARMS)
    runs = jd.run(jd.learners.E2D(30), outside, 5, 2, 1, record=["p", "posterior"], memory="30MB")
    for p, weights, upper in zip(runs.p[0], runs.posterior[0], runs.upper[0], strict=True):
        assert upper - 1e-7 <= (regret_game(outside.values, 30, weights) @ p).max() <= upper + 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(("family", "is_streamed"), [(Coins, True), (Unstated, False)])
@pytest.mark.parametrize("learner", [jd.learners.E2D(10), jd.learners.ThompsonSampling()], ids=type)
def test_a_round_of_an_outside_family_forms_no_table(learner, family, is_streamed):
    def one_round(tastes):
        models = family(tastes, arrays(1, ARMS)[1])
        context = learner.prepare(models)
        decision, state = learner.act(context, learner.init(context))
        truth = learner.prepare_truth(context, models.take(jnp.zeros(1, int)))
        error = learner.estimation_error(context, state, truth)
        feedback = jd.models.Feedback(None, 1.0)
        return error, learner.update(context, state, decision.p.argmax(), feedback)

    size = 10**6
    traced = jax.make_jaxpr(one_round)(jax.ShapeDtypeStruct((size, 3), np.float32))
    assert (largest_array(traced.jaxpr) < size * ARMS // 4) == is_streamed


EXAMPLES = {
    "bernoulli": lambda: jd.models.bernoulli_bandit(MEANS),
    "gaussian": lambda: jd.models.gaussian_bandit(MEANS, 1),
    "finite": lambda: jd.models.finite(np.stack([MEANS, 1 - MEANS], -1), np.ones((2, 2, 2))),
    "duels": lambda: jd.models.dueling_bandit([[[0.5, 0.7], [0.3, 0.5]]]),
    "mdp": lambda: jd.models.tabular_mdp(
        np.full((1, 2, 2, 2), 0.5), [1, 0], np.full((1, 2, 2), 0.25), "all", 2
    ),
    "pomdp": jd.models.tiger,
    "outside": lambda: both(2, 2)[0],
}


def facts(models, divergence):
    return (
        models.matches_bernoulli_bandit(divergence),
        models.squared_terms(divergence) is not None,
        models.value_divergence_constant(divergence),
        models.l1_divergence_constant(divergence),
        models.facts().has_standard_divergences,
    )


NO_FACTS = False, False, math.inf, math.inf, False


@pytest.mark.parametrize("divergence", ["rl", "hellinger"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_only_a_subclass_that_overrides_a_divergence_loses_its_facts(name, divergence):
    models = EXAMPLES[name]()
    family = type(models)
    assert facts(models, "rl") != NO_FACTS
    for harmless in (type("Empty", (family,), {}), scaled(family, "value_roundings", 2)):
        assert facts(as_family(harmless, models), divergence) == facts(models, divergence)
    halved = scaled(family, f"{divergence}_divergence", 0.5)
    for changed in (halved, type("Later", (halved,), {})):
        assert facts(as_family(changed, models), divergence) == NO_FACTS


@pytest.mark.parametrize(
    ("name", "method", "divergence"),
    [
        ("finite", "traced_laws", "hellinger"),
        ("finite", "policy_values", "rl"),
        ("duels", "hellinger_divergence", "rl"),
        ("mdp", "mean_hellinger", "rl"),
        ("outside", "policy_values", "rl"),
        ("outside", "traced_laws", "hellinger"),
    ],
)
def test_overriding_what_a_divergence_is_built_from_loses_its_facts(name, method, divergence):
    models = EXAMPLES[name]()
    assert facts(as_family(scaled(type(models), method, 0.5), models), divergence) == NO_FACTS


def test_a_bandit_keeps_the_facts_of_its_other_divergence():
    for changed, kept in (("rl", "hellinger"), ("hellinger", "rl")):
        models = scaled(jd.pure.BernoulliBandit, f"{changed}_divergence", 0.5)(MEANS)
        assert facts(models, kept) == (True, True, 1, 1, False)


def test_a_fact_can_be_stated_again_but_not_fetched_from_above():
    class Halved(scaled(jd.pure.BernoulliBandit, "rl_divergence", 0.5)):
        def value_divergence_constant(self, divergence):
            return 2

        def matches_bernoulli_bandit(self, divergence):
            return super().matches_bernoulli_bandit(divergence)

    assert facts(Halved(MEANS), "rl") == (False, False, 2, math.inf, False)


def test_a_fact_from_a_plain_mixin_lapses_too():
    class Claim:
        def matches_bernoulli_bandit(self, divergence):
            return True

    class Mixed(Claim, Unstated):
        pass

    assert Mixed(*arrays(2, 2)).matches_bernoulli_bandit("rl")
    assert facts(scaled(Mixed, "rl_divergence", 0.5)(*arrays(2, 2)), "rl") == NO_FACTS


@pytest.mark.slow
def test_a_users_divergence_is_never_taken_for_a_named_one(float64):
    def nothing(models, others, weights, *, mixture):
        return jnp.zeros(models.shape)

    outside, _ = both(SIZE, ARMS)
    row = jd.pure.dec_game(outside, 10, 1, divergence=nothing).rows(np.array([0]))[0]
    np.testing.assert_allclose(row, outside.values[0].max() - outside.values[0], atol=1e-12)


@pytest.mark.slow
def test_a_weakened_divergence_gets_a_bound_that_holds():
    means = both(130, 6)[1].values
    weak = scaled(jd.pure.BernoulliBandit, "rl_divergence", 1e-4)(means)
    found = jd.worst_case_dec(weak, 1000, mixture=True, steps=0)
    plain = jd.worst_case_dec(jd.models.bernoulli_bandit(means), 1000, mixture=True, steps=0)
    assert plain.upper < found.lower <= found.upper


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        (jd.pure.LinearBandit, (MEANS, np.eye(2))),
        (jd.pure.FunctionBandit, (MEANS, jnp.abs)),
        (jd.pure.GaussianFunctionBandit, (MEANS, jnp.abs, 1.0)),
    ],
)
def test_preparing_a_small_class_keeps_an_overridden_divergence(family, fields, float64):
    halved = jd.pure.dec_game(scaled(family, "rl_divergence", 0.5)(*fields), 10, 0)
    np.testing.assert_allclose(halved.matrix(), regret_game(MEANS, 5, np.eye(2)[0]), atol=1e-12)


def test_a_representation_bounds_no_redefined_divergence():
    models = EXAMPLES["mdp"]()
    weak = as_family(scaled(type(models), "rl_divergence", 0.5), models)
    with pytest.raises(ValueError, match="Scaled redefines the values or divergences"):
        jd.measures.decouplable_representation(weak, "tv").bound(10)
