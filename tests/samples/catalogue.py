"""The experiments of which samples are stored. Add to them, but never change one."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxdec as jd
from jaxdec import adversaries, estimators, goals
from jaxdec import learners as L
from jaxdec import models as M
from tests.samples import own_parts
from tests.support import classes, continuous, streams

ROUNDS, SAVED_ROUNDS = 6, 3


class Sample(NamedTuple):
    """`rounded` names the class's arrays whose last bits depend on the processor or its BLAS.

    `since` is the first format that could store it.
    """

    models: Callable[[], Any]
    learner: Any = L.ThompsonSampling()
    truth: Any = 1
    options: dict[str, Any] = {}  # noqa: RUF012
    rounded: tuple[str, ...] = ()
    since: int = 2


def uniform(*shape):
    return np.random.default_rng(0).uniform(size=shape)


def laws(*shape):
    return np.random.default_rng(1).dirichlet(np.ones(shape[-1]), shape[:-1])


@cache
def bandit():
    return M.bernoulli_bandit(classes.bandit_means())


@cache
def mdp():
    return M.tabular_mdp(*classes.mdp_arrays())


@cache
def unknown():
    return M.unknown_mdp(3, 2, 3)


@cache
def hybrid():
    return M.hybrid_mdp(*classes.hybrid_arrays())


@cache
def rooms():
    return M.prize_rooms(2)


def lakes():
    import gymnasium

    envs = [gymnasium.make("FrozenLake-v1", desc=[row]) for row in ("SFG", "SGF")]
    return M.from_gymnasium(envs, 2)


def psr():
    seen, moves = laws(3, 2, 2), laws(3, 2, 2, 2)
    operators = np.einsum("nso,nsat->noats", seen, moves)
    return M.psr(operators, [0.5, 0.5], uniform(2, 2) / 2, horizon=2, final=np.ones(2))


def control():
    system = (
        own_parts.drift,
        own_parts.closeness,
        [own_parts.stay, own_parts.retreat],
        [1, -1],
        [[0.3, 0.1], [0.1, 0.2]],
    )
    return M.nonlinear_control(uniform(3, 2), *system, 2, samples=32)


def tabular_cover():
    template = np.array([[[np.nan, np.nan], [1, 0]], [[0, 1], [0.5, 0.5]]])
    return M.tabular_cover(template, [1, 0], uniform(2, 2) / 2, 3, horizon=2).build()


def mixture_cover():
    features = np.moveaxis(laws(2, 2, 2, 2), 0, -1)
    return M.linear_mixture_cover(features, 0, 1, 3, [1, 0], uniform(2, 2) / 2, horizon=2).build()


START, PAID = np.array([1.0, 0]), uniform(2, 2) / 2
MUS = laws(3, 2, 2).swapaxes(1, 2)
SPREAD = ("spread", "whitening")

FAMILIES = {
    # Before format 4, a table's labels did not become names.
    "bernoulli_bandit-frame": Sample(
        lambda: M.bernoulli_bandit(pd.DataFrame(bandit().values).rename(str, axis=1)), since=3
    ),
    "apple_tasting": Sample(lambda: M.apple_tasting(3)),
    "bandit_cover": Sample(lambda: M.bandit_cover(0, [1, 1], 2, features=laws(3, 2)).build()),
    "bernoulli_bandit": Sample(
        lambda: M.bernoulli_bandit(
            classes.bandit_means(), model_names=[*"abcde"], policy_names=["=1", "é", "猫", "x y"]
        ),
        truth="c",
    ),
    "combination_lock": Sample(lambda: M.combination_lock(2)),
    "contextual_bandit": Sample(lambda: M.contextual_bandit(uniform(3, 2, 2), [0.25, 0.75])),
    "deep_sea": Sample(lambda: M.deep_sea(2, size=3)),
    "dueling_bandit": Sample(
        lambda: M.dueling_bandit(classes.preferences()), L.ThompsonSampling(goal=goals.Preference())
    ),
    "dynamic_pricing": Sample(lambda: M.dynamic_pricing(3, prices=3)),
    "exponential_family_mdp": Sample(
        lambda: M.exponential_family_mdp(uniform(3, 2, 2, 2), laws(2, 2), START, PAID, horizon=2),
        rounded=("transitions",),
    ),
    "finite": Sample(lambda: M.finite(*classes.finite_arrays())),
    "from_counts": Sample(lambda: M.from_counts([1, 2, 3, 4], [9, 9, 9, 9], 5)),
    "from_function": Sample(lambda: M.from_function(uniform(4, 2), own_parts.curve)),
    "from_function-gaussian": Sample(
        lambda: M.from_function(
            {"height": uniform(4), "centre": np.arange(4)}, own_parts.peak, sigma=0.5
        )
    ),
    "from_gymnasium": Sample(lakes),
    "gaussian_bandit": Sample(lambda: M.gaussian_bandit(classes.bandit_means(), 0.5)),
    **{
        f"glm_bandit-{name}": Sample(
            lambda link=link, sigma=sigma: M.glm_bandit(
                uniform(4, 2), laws(3, 2), link, sigma=sigma
            )
        )
        for name, link, sigma in [
            ("probit", "probit", None),
            ("cloglog", "cloglog", 0.5),
            ("own", own_parts.squash, None),
        ]
    },
    "hybrid_mdp": Sample(hybrid),
    "hybrid_rooms": Sample(M.hybrid_rooms),
    "label_efficient_prediction": Sample(lambda: M.label_efficient_prediction(3)),
    "linear_bandit": Sample(lambda: M.linear_bandit(uniform(4, 2), laws(3, 2))),
    "linear_mdp": Sample(
        lambda: M.linear_mdp(MUS, laws(2, 2, 2), START, uniform(3, 2) / 2, horizon=2)
    ),
    "linear_mixture_cover": Sample(mixture_cover, rounded=("transitions", "ceilings.transitions")),
    "linear_mixture_mdp": Sample(
        lambda: M.linear_mixture_mdp(
            laws(3, 2), np.moveaxis(laws(2, 2, 2, 2), 0, -1), START, PAID, horizon=2
        )
    ),
    "low_rank_mdp": Sample(lambda: M.low_rank_mdp(MUS, laws(3, 2, 2, 2), START, PAID, horizon=2)),
    "markov_game": Sample(
        lambda: M.markov_game(laws(3, 2, 2, 2, 2), START, uniform(3, 2, 2, 2, 2) / 2, horizon=2),
        L.Uniform(goal=goals.ModelEstimation()),
    ),
    "nonlinear_control": Sample(control, rounded=SPREAD),
    "omle_separation": Sample(lambda: M.omle_separation(4)),
    "optimism_separation": Sample(M.optimism_separation),
    "partial_monitoring": Sample(
        lambda: M.partial_monitoring(laws(3, 2), uniform(2, 2), [[0, 1], [0, 0]])
    ),
    "pomdp": Sample(
        lambda: M.pomdp(laws(3, 2, 2, 2), [0.3, 0.7], laws(3, 2, 2), PAID, horizon=2),
        rounded=("laws",),
    ),
    "prize_rooms": Sample(rooms),
    "psr": Sample(psr, rounded=("laws",)),
    "random_contextual_bandit": Sample(lambda: M.random_contextual_bandit(3)),
    "random_exponential_family_mdp": Sample(
        lambda: M.random_exponential_family_mdp(3), rounded=("transitions",)
    ),
    "random_glm_bandit": Sample(lambda: M.random_glm_bandit(4, arms=3)),
    "random_linear_mdp": Sample(lambda: M.random_linear_mdp(3)),
    "random_linear_mixture_mdp": Sample(lambda: M.random_linear_mixture_mdp(3)),
    "random_low_rank_mdp": Sample(lambda: M.random_low_rank_mdp(3)),
    "random_markov_game": Sample(
        lambda: M.random_markov_game(3), L.Uniform(goal=goals.ModelEstimation())
    ),
    "random_nonlinear_control": Sample(
        lambda: M.random_nonlinear_control(3, policies=2, horizon=2, samples=32), rounded=SPREAD
    ),
    "random_partial_monitoring": Sample(lambda: M.random_partial_monitoring(3)),
    "random_pomdp": Sample(lambda: M.random_pomdp(3), rounded=("laws",)),
    "random_psr": Sample(lambda: M.random_psr(3), rounded=("laws",)),
    "revealing_actions": Sample(lambda: M.revealing_actions(2)),
    "revealing_bandit": Sample(lambda: M.revealing_bandit(2)),
    "river_swim": Sample(lambda: M.river_swim(3, states=3, horizon=3)),
    "tabular_cover": Sample(tabular_cover),
    "tabular_mdp": Sample(mdp),
    "tabular_mdp-rescaled": Sample(
        lambda: M.tabular_mdp(laws(3, 2, 2, 2), START, 9 * uniform(3, 2, 2) - 4, None, 2, True)
    ),
    "tabular_mdp-unpaid": Sample(
        lambda: M.tabular_mdp(*classes.mdp_arrays()[:2]).enumerated(),
        L.Uniform(goal=goals.ModelEstimation()),
    ),
    "tiger": Sample(lambda: M.tiger(1), rounded=("laws",)),
    "tree_mdp": Sample(lambda: M.tree_mdp(1, actions=3, horizon=3)),
    "beta_bernoulli": Sample(continuous.beta, truth=None, since=3),
    "linear_gaussian": Sample(continuous.linear, truth=[1.0, 2.0], since=3),
    "dirichlet_mdp": Sample(continuous.mdps, truth=None, since=3),
    "unknown_mdp": Sample(
        lambda: M.unknown_mdp(2, 2, 3, fit=False, reward_unit=2), truth=None, since=4
    ),
    "deep_sea_task": Sample(unknown, L.TabularE2D(), M.deep_sea_task(3, stochastic=True), since=4),
    "river_swim_task": Sample(unknown, L.Greedy(), M.river_swim_task(3, 3), since=4),
    "combination_lock_task": Sample(
        lambda: M.unknown_mdp(2, 2, 3), L.UCBVI(), M.combination_lock_task(3, 2), since=4
    ),
    "from_prior": Sample(continuous.particles, truth=continuous.beta(), since=3),
    "own_family": Sample(lambda: own_parts.Coins(classes.bandit_means())),
}

LEARNERS = {
    "E2D": Sample(bandit, L.E2D(10)),
    "E2D-settings": Sample(
        bandit,
        L.E2D(10, estimator=estimators.Vovk(), divergence="hellinger", mixture=True, atol=1e-7),
    ),
    "E2D-own_parts": Sample(
        bandit,
        L.E2D(
            10,
            estimator=own_parts.Squares(),
            divergence=own_parts.absolute,
            goal=own_parts.Shortfall(),
        ),
    ),
    "E2D-PAC": Sample(bandit, L.E2D(10, goal=goals.PAC())),
    "AnytimeE2D": Sample(bandit, L.AnytimeE2D()),
    "DigDEC-posterior": Sample(bandit, L.DigDEC(1, "none")),
    "DigDEC-epochs": Sample(rooms, L.DigDEC(1, batch=2)),
    "DigDEC-two_level": Sample(rooms, L.DigDEC(1, "squared")),
    "OptimisticE2D": Sample(rooms, L.OptimisticE2D(1, batch=2)),
    "InformationDirectedSampling": Sample(bandit, L.InformationDirectedSampling()),
    "InverseGapWeighting": Sample(bandit, L.InverseGapWeighting()),
    "MOPS": Sample(bandit, L.MOPS(10)),
    "OMLE": Sample(bandit, L.OMLE()),
    "ThompsonSampling": Sample(
        bandit, L.ThompsonSampling(estimator=estimators.TemperedAggregation(eta_p=0.25))
    ),
    "UCB": Sample(lambda: M.bernoulli_bandit(1 - classes.bandit_means()), L.UCB()),
    "Uniform": Sample(bandit, L.Uniform()),
    "AnytimeE2D-continuous": Sample(continuous.beta, L.AnytimeE2D(), None, since=3),
    "BayesUCB": Sample(bandit, L.BayesUCB(), since=3),
    "KLUCB": Sample(bandit, L.KLUCB(), since=3),
    "LinUCB": Sample(continuous.linear, L.LinUCB(), None, since=3),
    "TiltedE2D": Sample(bandit, L.TiltedE2D(), since=4),
    "TiltedE2D-continuous": Sample(continuous.beta, L.TiltedE2D(), None, since=4),
    "TabularE2D": Sample(unknown, L.TabularE2D(), None, since=4),
    "UCBVI": Sample(unknown, L.UCBVI(), None, since=4),
    "own_learner": Sample(bandit, own_parts.Greedy(noise=0.5)),
    "own_subclass": Sample(bandit, own_parts.WideUCB(0.5)),
    "ModelEstimation": Sample(bandit, L.ThompsonSampling(goal=goals.ModelEstimation())),
    "Preference": Sample(mdp, L.ThompsonSampling(goal=goals.Preference())),
    "RewardFree": Sample(mdp, L.ThompsonSampling(goal=goals.RewardFree(uniform(2, 3, 2, 2) / 3))),
}

TRUTHS = {
    "drawn": Sample(
        bandit,
        L.MOPS([3, 30]),
        None,
        {"prior": [0.5, 0.25, 0.125, 0.125, 0], "record": ["p", "posterior"], "record_every": 2},
    ),
    "outsider": Sample(bandit, truth=M.bernoulli_bandit(classes.bandit_means(1)[:1])),
    "own_environment": Sample(bandit, truth=own_parts.Seasons(2)),
    "RewardSequence": Sample(hybrid, truth=adversaries.RewardSequence(1, [0, 1, 1])),
    "Switching": Sample(hybrid, truth=adversaries.Switching(0, 2)),
    "Contrarian": Sample(hybrid, truth=adversaries.Contrarian(0)),
    "Adaptive": Sample(hybrid, truth=adversaries.Adaptive(1, own_parts.alternate)),
    "own_adversary": Sample(hybrid, truth=own_parts.Echo(0)),
}

STREAMS = {
    "classification": Sample(streams.wedges, L.SquareCB(), None, since=3),
    "classification-late": Sample(
        streams.wedges,
        L.FastCB(oracle=jd.oracles.MLP(4, ensemble=2, memory=8)),
        None,
        {"batch": 2, "delay": 1, "floor": 0.1, "record": "reward"},
        since=3,
    ),
    "table_stream": Sample(streams.shop, L.E2D(10, oracle=streams.LINEAR), None, since=3),
    "table_stream-network": Sample(
        streams.shop,
        L.Greedy(oracle=jd.oracles.Network(own_parts.weights, own_parts.scores, memory=8)),
        None,
        since=3,
    ),
    "function_stream": Sample(
        lambda: M.function_stream(streams.visit),
        L.EpsilonGreedy(oracle=streams.LINEAR),
        None,
        since=3,
    ),
}

# These can be played only by an agent.
LIVE = {
    "live_stream": Sample(
        lambda: M.live_stream(streams.points()[0], 3), L.SquareCB(oracle=streams.LINEAR), since=3
    ),
    "live_stream-wild": Sample(
        lambda: M.live_stream(np.vstack([streams.points()[0], streams.points()[0][0] + 1e6]), 3),
        L.SquareCB(oracle=streams.LINEAR),
        since=3,
    ),
}

SAMPLES = FAMILIES | LEARNERS | TRUTHS | STREAMS


def run(sample, models, seeds, out=None, **plan):
    options = sample.options | plan
    return jd.run(sample.learner, models, sample.truth, ROUNDS, seeds, out=out, **options)
