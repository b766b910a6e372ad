"""The DEC of every MDP of a size, against an ascent over whole MDPs and a listed adversary."""

import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdec as jd
from benchmarks.sections.all_mdps import random_reference
from jaxdec.complexity.all_mdps import upper
from jaxdec.complexity.all_mdps.reference import Reference
from tests.support.command import error_of, output_of

M = jd.models
STATES, ACTIONS, STEPS = 2, 2, 3
WHOLE = M.unknown_mdp(STATES, ACTIONS, STEPS)
slow = pytest.mark.slow


def awkward_reference(seed):
    """Its rows are sparse or dense, and its rewards small or totalling exactly 1."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.full(STATES, rng.choice([0.3, 3])), (1, STEPS - 1, STATES, ACTIONS))
    moves[moves < 0.2 * (seed % 2)] = 0
    initial = rng.dirichlet(np.ones(STATES)) if seed % 3 else np.eye(STATES)[0]
    rewards = rng.uniform(size=(1, STEPS, STATES, ACTIONS)) / STEPS
    moves /= moves.sum(axis=-1, keepdims=True)
    return M.tabular_mdp(moves, initial, rewards, rescale=seed % 4 == 3)


def whole_dec(reference, gamma, *arguments, **options):
    horizon, states, actions = reference.layout
    whole = M.unknown_mdp(states, actions, horizon, initial=reference.initial[0])
    return jd.dec(whole, gamma, reference, *arguments, **{"atol": 1} | options)


def payoff(moves, rewards, reference, policy, gamma):
    """Regret less gamma times D_RL, summed over a list of every trajectory."""
    initial, known_moves, known_rewards = reference
    paths = np.array(list(np.ndindex((STATES, ACTIONS) * STEPS)))
    at = np.arange(STEPS), paths[:, ::2], paths[:, 1::2]
    moved = *(index[..., :-1] for index in at), at[1][:, 1:]
    shared = initial[at[1][:, 0]] * policy[at].prod(axis=1)
    law, known_law = (shared * table[moved].prod(axis=1) for table in (moves, known_moves))
    hellinger = ((jnp.sqrt(law + 1e-200) - jnp.sqrt(known_law + 1e-200)) ** 2).sum()
    errors = law @ ((rewards - known_rewards)[at] ** 2).sum(axis=1)
    best = rewards[-1].max(axis=-1)
    for step in reversed(range(STEPS - 1)):
        best = (rewards[step] + moves[step] @ best).max(axis=-1)
    return initial @ best - law @ rewards[at].sum(axis=1) - gamma * (hellinger + errors)


@jax.jit
def ascent(key, reference, policy, gamma):
    """The most that Adam finds from 64 starts, among MDPs whose totals are at most 1."""

    def earned(parameters):
        moves = (jnp.sqrt(reference[1]) + parameters[0]) ** 2 + 1e-30
        rewards = abs(reference[2] + parameters[1])
        rewards /= jnp.maximum(rewards.max(axis=(1, 2)).sum(), 1)
        return payoff(moves / moves.sum(-1, keepdims=True), rewards, reference, policy, gamma)

    def climb(key, spread):
        adam, keys = optax.adam(optax.exponential_decay(0.03, 600, 1e-3)), jax.random.split(key)
        start = [spread * jax.random.normal(keys[i], reference[i + 1].shape) for i in range(2)]

        def step(state, _):
            value, slopes = jax.value_and_grad(lambda given: -earned(given))(state[0])
            moves, moments = adam.update(slopes, state[1])
            return (optax.apply_updates(state[0], moves), moments), -value

        return jnp.nanmax(jax.lax.scan(step, (start, adam.init(start)), length=600)[1])

    return jax.vmap(climb)(jax.random.split(key, 64), jnp.geomspace(0.01, 1, 64)).max()


def most_earned(model, policy, gamma):
    with jax.enable_x64(True):
        tables = model.initial[0], model.transitions[0], model.rewards[0]
        return float(ascent(jax.random.key(0), tables, policy, float(gamma)))


@pytest.mark.parametrize("means", [[0.5, 0.5, 0.5], [0.9, 0.3, 0.0], [1.0, 0.99, 0.6]])
def test_one_step_is_the_bernoulli_bandit(means):
    gammas = [0.3, 3, 30, 1e3, 1e4]
    exact = jd.dec(M.beta_bernoulli([1] * 3, [1] * 3), gammas, means)
    found = whole_dec(M.contextual_bandit([[means]], contexts=[1]), gammas)
    assert np.all((found.lower <= exact.upper) & (exact.lower <= found.upper))
    assert np.all((found.lower >= 0.98 * exact.lower) & (found.upper <= 1.02 * exact.upper))


@slow
def test_no_mdp_beats_the_policy_that_proves_the_upper_bound():
    shares = []
    for seed in range(12):
        model, gammas = awkward_reference(seed), [0.5, 5, 50, 1000]
        found = whole_dec(model, gammas)
        assert np.all(found.lower <= found.upper) and found.covers == "whole class"
        for gamma, p, bound in zip(gammas, found.p, found.upper, strict=True):
            shares.append(most_earned(model, np.tensordot(p, found.policies, 1), gamma) / bound)
    assert 0.9 < max(shares) <= 1


@slow
def test_the_upper_bound_holds_at_any_parameters():
    shares = []
    for seed in range(24):
        model, rng = awkward_reference(seed), np.random.default_rng(seed)
        reference, gamma = Reference.of(model), 10 ** rng.uniform(0.5, 4)
        most = reference.greatest_reach(0.05)
        limit = np.minimum(reference.least_reach(), 0.99 * most)
        logits = [rng.normal(size=table.shape) for table in (reference.rewards, most, most)]
        bound = upper.certified(
            upper.Parameters(*logits), upper.Problem(reference, gamma, most, limit)
        )
        shares.append(most_earned(model, upper.softmax(logits[0]), gamma) / bound)
    assert 0.9 < max(shares) <= 1


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e4, 1e4])
def test_wild_parameters_prove_nothing_false(wild):
    reference = Reference.of(awkward_reference(0))
    most = reference.greatest_reach(0.05)
    parameters = upper.Parameters(0 * reference.rewards, np.full_like(most, wild), 0 * most)
    # The uniform policy's regret in the reference itself is a lower bound.
    model = awkward_reference(0)
    regret = model.values.max() - model.with_policies(np.full((1, *model.layout), 0.5)).values
    assert regret <= upper.certified(parameters, upper.Problem(reference, 10, most, 0 * most)) <= 1


def listed_adversary(model, solution):
    """Every MDP that the adversary may draw, with its chance, under every deterministic policy."""
    policies = np.eye(ACTIONS)[list(itertools.product(range(ACTIONS), repeat=STEPS * STATES))]
    policies = policies.reshape(-1, *model.layout)
    reach = model.with_policies(policies).occupancies[0].sum(axis=-1, keepdims=True)
    rewards, weights = [], []
    for nu, (chances, intercepts, slopes, others) in zip(
        solution.nu, solution.adversary, strict=True
    ):
        rewards.append(np.where(policies, intercepts + slopes * reach, others))
        weights.append(nu * (policies * chances).sum(axis=-1).prod(axis=(1, 2)))
    rewards = np.concatenate([*rewards, model.rewards])
    assert rewards.min() > -1e-15
    moves = np.repeat(model.transitions, len(rewards), axis=0)
    return M.tabular_mdp(moves, model.initial[0], rewards.clip(0), policies), np.concatenate(
        weights
    )


@slow
@pytest.mark.parametrize("seed", range(4))
def test_the_adversary_written_out_confirms_the_lower_bound(seed):
    model = awkward_reference(seed)
    for gamma in (1, 30, 3000):
        found = whole_dec(model, gamma)
        listed, weights = listed_adversary(model, found)
        errors = (listed.rewards - model.rewards) ** 2
        divergences = np.einsum("nkhsa,nhsa->nk", listed.occupancies, errors)
        payoffs = listed.values.max(axis=1, keepdims=True) - listed.values - gamma * divergences
        assert 0 < found.lower <= (weights @ payoffs[:-1]).min()
        assert found.lower <= jd.dec(listed, gamma, len(listed) - 1).upper <= found.upper


@slow
@pytest.mark.parametrize(
    ("kind", "size", "ratio"), [("deterministic", (6, 2, 10), 1.5), ("dense", (6, 2, 20), 3)]
)
def test_the_bracket_is_as_narrow_as_the_manual_says(kind, size, ratio):
    found = whole_dec(random_reference(kind, *size), [100, 1e3, 1e4])
    assert np.all((found.lower <= found.upper) & (found.upper <= ratio * found.lower))


@slow
def test_rows_that_fall_short_of_one_change_nothing():
    model = awkward_reference(3)
    short = model.replace(transitions=model.transitions * (1 - 6e-8))
    exact = whole_dec(model, 1e4)
    for rounded in (short, model.take(np.array([0]))):
        assert whole_dec(rounded, 1e4).upper >= exact.lower > 0


@slow
def test_a_huge_gamma_keeps_a_useful_upper_bound():
    found = whole_dec(awkward_reference(0), [1e-9, 1e6, 1e100])
    assert np.all((found.lower >= 0) & (found.lower <= found.upper))
    assert found.upper[0] == 1 and found.upper[2] == found.upper[1] < 1e-5


@slow
def test_the_lower_bound_keeps_its_rate_at_a_large_gamma():
    gammas = np.array([1e3, 1e4])
    rates = gammas * whole_dec(M.river_swim(1, states=STATES, horizon=STEPS), gammas).lower
    assert rates[1] > 0.95 * rates[0] > 0


def test_one_action_has_no_regret():
    alone = M.unknown_mdp(2, 1, 3)
    found = jd.dec(alone, 1, alone.mdp_space().centre)
    assert found.lower == found.upper == 0 and found.converged


def test_the_warning_gives_the_width_and_advises_no_steps():
    bandit = M.contextual_bandit([[[0.9, 0.3, 0.0]]], contexts=[1])
    with pytest.warns(jd.ConvergenceWarning, match=r"upper / lower is 1\b") as caught:
        found = whole_dec(bandit, 30, atol=None)
    assert not found.converged and "steps" not in str(caught[0].message)


def test_pac_learning_gets_the_upper_bound_alone():
    means, goal = [0.5, 0.0, 0.0], jd.goals.PAC()
    bandit = M.contextual_bandit([[means]], contexts=[1])
    exact, regret = (
        jd.dec(M.beta_bernoulli([1] * 3, [1] * 3), 30, means, goal),
        whole_dec(bandit, 30),
    )
    found = whole_dec(bandit, 30, goal)
    assert found.lower == 0 <= exact.upper < regret.lower and found.upper == regret.upper


@slow
def test_sub_classes_get_the_upper_bound_alone():
    counts, rewards = np.ones((2, 2, 2)), [[0.1, 0], [0, 1]]
    known = M.dirichlet_mdp(counts, [1, 0], rewards, STEPS)
    moves = np.random.default_rng(0).dirichlet([1, 1], (2, 2, 2))
    found = jd.dec(known, [[3], [100]], moves, atol=1)
    assert found.covers == "whole class" and found.upper.shape == (2, 2) and not found.lower.any()
    model = known.model_at("reference", moves[0])
    stationary = jd.dec(M.unknown_mdp(2, 2, STEPS, stationary=True), 3, model, atol=1)
    assert stationary.lower == 0 and stationary.upper == pytest.approx(found.upper[0, 0], rel=0.02)
    policy = np.tensordot(found.p[0, 0], found.policies, 1)
    with jax.enable_x64(True):
        sample = known.joined(known.draws(300), model)
        played = sample.with_policies(policy[None])
        divergences = played.rl_divergence(played.take(np.array([300])), np.ones(1), mixture=False)
    payoffs = sample.values.diagonal() - played.values[:, 0] - 3 * np.asarray(divergences)[:, 0]
    assert 0 < payoffs.max() <= found.upper[0, 0] < 1
    # The bound is over all policies, so it says nothing of a list.
    assert jd.dec(known, 3, moves[0], policies="listed", draws=4).upper == np.inf
    assert jd.dec(known, 3, moves[0], divergence="hellinger", draws=4).upper == np.inf


def test_known_rewards_that_can_total_more_than_one_get_no_upper_bound():
    known = M.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], [[0, 0], [1, 1]], STEPS)
    unscaled = known.prior_mean.replace(rewards=np.array([[[[0.0, 0], [1, 1]]]]))
    assert known.mdp_space() is not None and known.replace(prior_mean=unscaled).mdp_space() is None


@slow
def test_the_worst_case_lies_between_a_witness_and_proposition_26():
    gammas = np.array([3, 100, 1e4])
    worst = jd.worst_case_dec(WHOLE, gammas, starts=2, steps=50)
    assert worst.upper == pytest.approx([1, 1, (24 * 2 * 2 * 9 + 6 * 3) / 1e4])
    assert worst.upper_from.tolist() == ["largest regret", "largest regret", "Proposition 26"]
    again = jd.dec(WHOLE, gammas, worst.reference, atol=1)
    assert again.lower == pytest.approx(worst.lower) and worst.covers == "whole class"
    others = [jd.dec(WHOLE, gammas, awkward_reference(seed), atol=1) for seed in (0, 3, 6)]
    assert np.all(worst.lower > np.max([found.lower for found in others], axis=0))
    bandits = jd.worst_case_dec(M.beta_bernoulli([1] * 3, [1] * 3), gammas)
    one_step = jd.worst_case_dec(M.unknown_mdp(1, 3, 1), gammas, starts=1)
    assert np.all((0.98 * bandits.lower <= one_step.lower) & (one_step.lower <= bandits.upper))
    known = M.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], [[0.1, 0], [0, 1]], STEPS)
    sub_class = jd.worst_case_dec(known, 1e4)
    assert (sub_class.lower, sub_class.upper) == (0, worst.upper[2])
    assert jd.dec(known, 1e4, sub_class.reference, atol=1).upper == sub_class.solution.upper


@pytest.mark.slow
def test_a_witness_for_one_gamma_serves_the_smaller_ones(monkeypatch):
    models = {1: awkward_reference(0), 2: awkward_reference(3), 3: awkward_reference(6)}
    lower = {1: 0.3, 2: 0.1, 3: 0.2}
    monkeypatch.setattr(
        "jaxdec.complexity.all_mdps.hardest._hardest_reference",
        lambda _, gamma, *__: (models[gamma], lower[gamma]),
    )
    worst = jd.worst_case_dec(WHOLE, [2, 3, 1, 3])
    assert list(map(id, worst.reference)) == [id(models[gamma]) for gamma in (3, 3, 1, 3)]


MODEL = awkward_reference(0)
MASK = np.array([[True, False], [True, True]])


class OnlyFirst(jd.goals.Regret):
    def decision_class(self, models):
        return models.with_policies(models.policies[:1])


class Redefined(jd.pure.TabularMDP):
    def rl_divergence(self, others, weights, *, mixture):
        return 0 * super().rl_divergence(others, weights, mixture=mixture)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reference": 0}, "must be one MDP"),
        ({"reference": "uniform"}, "class of one MDP"),
        ({"reference": M.river_swim(3, states=2, horizon=3)}, "holds 3 models"),
        ({"reference": M.river_swim(1, states=3, horizon=3)}, "steps, states and actions"),
        ({"reference": MODEL.replace(rewards=None)}, "no rewards"),
        ({"reference": MODEL.replace(rewards=9 * MODEL.rewards)}, "can total"),
        ({"reference": MODEL.replace(rewards=-MODEL.rewards)}, "negative"),
        ({"reference": MODEL.replace(rewards=np.nan * MODEL.rewards)}, "finite"),
        ({"reference": MODEL.replace(transitions=0 * MODEL.transitions)}, "sum to one"),
        ({"reference": MODEL.replace(initial=np.array([[0.5, 0.5]]))}, "same initial"),
        ({"reference": MODEL.restricted(MASK[None])}, "available"),
        (
            {
                "reference": Redefined(
                    MODEL.transitions, MODEL.initial, MODEL.rewards, MODEL.policies
                )
            },
            "redefines",
        ),
        ({"models": M.unknown_mdp(2, 2, 3, stationary=True)}, "changes with the step"),
        ({"divergence": "hellinger"}, "'rl'"),
        ({"goal": jd.goals.ModelEstimation()}, "Regret and PAC"),
        ({"mixture": True}, "mixture"),
        ({"policies": "listed"}, "all policies"),
        ({"search_budget": 1e6}, "search_budget"),
        ({"norm_bound": 1}, "norm_bound"),
        ({"solver": "pivoting"}, "solver"),
        ({"max_steps": 50}, "max_steps"),
        ({"goal": OnlyFirst()}, "redefines its decisions"),
        ({"draws": 8}, "prior plays no part"),
        ({"models": M.unknown_mdp(300, 10, 100)}, "fewer states"),
    ],
)
def test_a_broken_hypothesis_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        jd.dec(**{"models": WHOLE, "gamma": 10, "reference": MODEL} | changes)


def test_the_other_measures_refuse_the_class():
    with pytest.raises(ValueError, match="is unknown_mdp, which only"):
        jd.constrained_dec(WHOLE, 0.1)
    with pytest.raises(ValueError, match="rescale=True"):
        jd.constrained_dec(WHOLE.draws(3), 0.1)
    with pytest.raises(ValueError, match="initial has 3 entries"):
        M.unknown_mdp(2, 2, 3, initial=[1, 0, 0])


@slow
def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("all.toml").write_text('[models]\nkind="unknown_mdp"\nstates=2\nactions=2\nhorizon=3\n')
    Path("river.toml").write_text('[models]\nkind="river_swim"\nsize=1\nstates=2\nhorizon=3\n')
    np.savez("one.npz", transitions=MODEL.transitions, initial=MODEL.initial, rewards=MODEL.rewards)
    command = "dec", "all.toml", "--gamma", 100, "--atol", 1
    (entry,) = json.loads(output_of(*command, "--reference", "one.npz", "--json"))
    found = whole_dec(MODEL, 100)
    assert (entry["lower"], entry["upper"]) == pytest.approx((found.lower, found.upper), rel=0.02)
    assert np.shape(entry["policies"]) == (1, STEPS, STATES, ACTIONS)
    assert "upper / lower" in output_of(*command, "--reference", "river.toml")
    assert "Every MDP with 2 states" in output_of(*command, "--goal", "pac", "--policies", "all")
    assert ".toml or .npz" in error_of(*command, "--reference", "0")
    report = json.loads(output_of("report", "all.toml", "--gamma", 1e4, "--starts", 1, "--json"))
    (worst,) = report["worst_case_dec"]["regret"]
    assert 0 < worst["lower"] < worst["upper"] and worst["upper_from"] == "Proposition 26"
