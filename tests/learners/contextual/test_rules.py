import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxdec as jd
from tests.support import streams
from tests.support.streams import ARMS, LINEAR, ROWS, D

L, slow = jd.learners, pytest.mark.slow
MEMBERS = np.array([[0.7, 0.5, 0.95, 0.2], [0.5, 0.7, 0.95, 0.3], [0.6, 0.3, 0.95, 0.7]])
OFFER, RANGE = np.array([True, True, False, True]), (10, 14)


class Fixed(jd.oracles.Oracle):
    def init(self, key, features, arms):
        return None

    def predict(self, state, features):
        return jnp.asarray(MEMBERS).mean(axis=0)

    def members(self, state, features):
        return jnp.asarray(MEMBERS)

    def update(self, state, features, arm, reward):
        return None


def second_decision(learner):
    """After a round whose reward is 0.3 of the range above its prediction."""
    agent = jd.Agent(learner, jd.models.live_stream([[0], [1]], 4, reward_range=RANGE))
    agent.observe(reward=10 + 4 * 0.9, policy=0, context=[0])
    agent.act(context=[1], available=OFFER)
    return agent.decision


@pytest.mark.slow
def test_each_rule_plays_its_formula():
    gaps, noise = np.array([0.1, 0.2]), np.sqrt((0.25 + 0.09) / 2)
    expected = {
        L.SquareCB(oracle=Fixed()): 1 / (3 + 10 * 6**0.5 / noise * gaps),
        L.FastCB(oracle=Fixed()): 0.4 / (3 * 0.4 + 20 * 6**0.5 * noise * gaps),
        L.EpsilonGreedy(0.3, oracle=Fixed()): np.array([0.1, 0.1]),
        L.LinUCB(2.0, oracle=Fixed()): np.array([0, 1]),
    }
    for learner, others in expected.items():
        p = [1 - others.sum(), others[0], 0, others[1]]
        np.testing.assert_allclose(second_decision(learner).p, p, atol=1e-12)


@slow
def test_e2d_solves_the_game_of_the_ensemble_in_the_users_units():
    decision, members = second_decision(L.E2D(0.5, oracle=Fixed())), 4 * MEMBERS[:, OFFER]
    models = np.vstack([members, members.mean(axis=0)])
    payoffs = models.max(axis=1, keepdims=True) - models - 0.5 * (models - models[-1]) ** 2
    solved = linprog([1, 0, 0, 0], np.c_[-np.ones(4), payoffs], np.zeros(4), [[0, 1, 1, 1]], [1])
    assert decision.converged and decision.lower - 1e-9 <= solved.fun <= decision.upper + 1e-9
    assert decision.p[2] == 0 and (payoffs @ decision.p[OFFER]).max() <= decision.upper


@pytest.mark.parametrize(
    "learner",
    [
        L.SquareCB(oracle=LINEAR),
        pytest.param(L.FastCB(), marks=slow),
        pytest.param(L.Greedy(), marks=slow),
        pytest.param(L.EpsilonGreedy(), marks=slow),
        pytest.param(L.LinUCB(), marks=slow),
        pytest.param(L.ThompsonSampling(), marks=slow),
        pytest.param(L.E2D(100), marks=slow),
        pytest.param(L.AnytimeE2D(), marks=slow),
        pytest.param(L.AnytimeE2D(oracle=jd.oracles.MLP(16, ensemble=4)), marks=slow),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_regret_is_against_the_best_arm_on_offer_and_far_below_chance(learner):
    (_, rewards, available), stream = streams.items(), streams.shop()
    runs = jd.run(learner, stream, None, 3 * ROWS, 2, record=["p", "reward"])
    rows = np.array([stream.rows(seed, 3 * ROWS) for seed in runs.seeds])
    gaps = np.where(available, rewards, -np.inf).max(axis=1, keepdims=True) - rewards
    assert not runs.p[~available[rows]].any() and runs.converged.all()
    np.testing.assert_allclose(runs.regret, (runs.p * gaps[rows]).sum(-1).cumsum(-1), atol=1e-9)
    np.testing.assert_array_equal(runs.reward, rewards[rows, runs.played])
    chance = (gaps * available / available.sum(axis=1, keepdims=True)).sum(axis=1).mean()
    assert (runs.suboptimality[:, -1] < 0.15 * chance).all()


@slow
def test_uniform_keeps_to_the_arms_on_offer():
    available, stream = streams.items()[2], streams.shop()
    p = jd.run(L.Uniform(), stream, None, ROWS, 1, record="p").p[0]
    np.testing.assert_allclose(p, (available / available.sum(1)[:, None])[stream.rows(0, ROWS)])


@slow
def test_the_units_of_features_and_rewards_change_nothing():
    features, rewards, available = streams.items()
    scaled = jd.models.table_stream(
        features * [1e6, 1e-6] + [3, 0], 1e-3 * rewards - 7, available=available
    )
    for learner in (L.SquareCB(), L.AnytimeE2D()):
        runs = [jd.run(learner, stream, None, ROWS, 2) for stream in (streams.shop(), scaled)]
        np.testing.assert_allclose(runs[0].regret, 1e3 * runs[1].regret, rtol=1e-6)


@slow
def test_the_engines_an_agent_and_a_batch_of_settings_all_agree():
    (features, labels), stream = streams.points(), streams.wedges()
    learner = L.SquareCB(oracle=LINEAR)
    runs = jd.run(learner, stream, None, ROWS, [3, 4])
    settings = L.SquareCB(
        rate=[[1], [10]], oracle=LINEAR.replace(regularisation=np.array([1, 9.0]))
    )
    batched = jd.run(settings, stream, None, ROWS, [3, 4], vectorise=True)
    np.testing.assert_array_equal(batched.played[1, 0], runs.played)
    assert batched.parameters["oracle.regularisation"].tolist() == [[1, 9], [1, 9]]
    agent = jd.Agent(learner, stream, seed=4)
    for row, played in zip(stream.rows(4, ROWS), runs.played[1], strict=True):
        assert agent.act(context=features[row]) == played
        agent.observe(reward=played == labels[row])


@slow
def test_squarecb_recovers_where_greedy_is_stuck():
    stream = jd.models.function_stream(lambda key: (jnp.zeros(1), jnp.array([0.5, 0.7])))
    runs = jd.run(
        L.SquareCB(rate=[1, 1e100], oracle=LINEAR.replace(prior_mean=0.0)),
        stream,
        None,
        20_000,
        64,
        record_every=10_000,
    )
    late = np.diff(runs.regret)[..., 0].max(axis=1) / 10_000
    assert late[0] < 0.01 and late[1] == pytest.approx(0.2)


@slow
@pytest.mark.parametrize("sigma", [None, 0.3])
def test_a_function_pays_its_means_with_the_stated_noise(sigma):
    stream = jd.models.function_stream(
        lambda key: (jnp.ones(1), jnp.array([0.2, 0.6])), sigma=sigma
    )
    runs = jd.run(L.Uniform(), stream, None, 20_000, 1, record="reward")
    for arm, mean in enumerate([0.2, 0.6]):
        paid = runs.reward[runs.played == arm]
        expected = mean, sigma or np.sqrt(mean * (1 - mean))
        np.testing.assert_allclose([paid.mean(), paid.std()], expected, atol=0.015)


@slow
def test_a_rare_nan_from_a_function_stops_the_run():
    def visit(key):
        return jnp.ones(D), jnp.where(jax.random.uniform(key) < 1e-4, jnp.nan, jnp.zeros(ARMS))

    with pytest.raises(ValueError, match="must be finite"):
        jd.run(L.Greedy(oracle=LINEAR), jd.models.function_stream(visit), None, 10**5, 1)


BANDIT = jd.models.bernoulli_bandit([[0.2, 0.8]])


@pytest.mark.parametrize(
    ("learner", "models", "options", "message"),
    [
        (L.E2D(1, oracle=LINEAR), BANDIT, {}, "no contexts to regress on"),
        (L.ThompsonSampling(oracle=LINEAR), jd.models.beta_bernoulli([1], [1]), {}, "no contexts"),
        (L.UCB(), None, {}, "cannot see contexts"),
        (L.InformationDirectedSampling(), None, {}, "use SquareCB"),
        (L.E2D(1, divergence="hellinger"), None, {}, "squared error"),
        (L.E2D(1, goal=jd.goals.PAC()), None, {}, "only Regret"),
        (L.Greedy(), None, {"truth": 0}, "its own truth"),
        (L.Greedy(), None, {"prior": [1]}, "no models to weigh"),
        (L.UCB(), BANDIT, {"truth": streams.wedges()}, "as models instead"),
    ],
)
def test_a_mismatch_is_refused(learner, models, options, message):
    models = streams.wedges() if models is None else models
    with pytest.raises(ValueError, match=message):
        jd.run(learner, models, **{"truth": None, "rounds": 2, "seeds": 1} | options)
