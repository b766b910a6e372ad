"""The DEC over every Markov policy, against classes that list every deterministic one."""

import itertools
import json
import re
import warnings
from fractions import Fraction

import numpy as np
import pytest

import jaxdec as jd
from benchmarks.sections.all_policies import close_mdps, unrelated_mdps
from jaxdec.complexity.all_policies import recursions
from jaxdec.complexity.all_policies.best_reply import BestReply
from jaxdec.complexity.all_policies.ratios import RatioBound
from jaxdec.complexity.all_policies.recursions import Recursions
from tests.support.command import error_of, output_of

SIZE, STEPS, STATES, ACTIONS = 4, 3, 3, 2
GAMMAS = np.array([[0.02], [0.5], [30]])


def random_arguments(seed):
    """Arguments of `tabular_mdp`: close or far models, with zeros, masks and unscaled rewards."""
    rng = np.random.default_rng(seed)
    spread = rng.choice([1e-3, 0.2, 1])

    def laws(*shape):
        shared, separate = (rng.dirichlet(np.full(STATES, 0.6), (n, *shape)) for n in (1, SIZE))
        table = (1 - spread) * shared + spread * separate
        table[table < 0.15 * (seed % 2)] = 0
        return table / table.sum(axis=-1, keepdims=True)

    layout = STEPS, STATES, ACTIONS
    rewards = (1 - spread) * rng.normal(size=layout) * spread
    rewards = 5 + rewards + spread * rng.normal(size=(SIZE, *layout))
    available = np.ones(layout, bool)
    if seed % 3 == 0:
        available[rng.integers(STEPS, size=3), np.arange(3), rng.integers(ACTIONS, size=3)] = False
    return {
        "transitions": laws(STEPS - 1, STATES, ACTIONS),
        "initial": laws(),
        "rewards": rewards,
        "rescale": True,
        "available": available,
    }


def enumerated(arguments):
    """The class that lists every deterministic policy, repeated so that its shape never changes."""
    models = jd.models.tabular_mdp(**arguments, policies="all")
    return models.with_policies(np.resize(models.policies, (512, *models.layout)))


def goal_of(name, seed):
    if name != "reward-free":
        return {"regret": jd.goals.Regret(), "pac": jd.goals.PAC()}[name]
    rewards = np.random.default_rng(seed).normal(size=(2, STEPS, STATES, ACTIONS))
    return jd.goals.RewardFree(rewards, rescale=True)


def references(seed):
    return np.vstack([np.eye(SIZE)[seed % SIZE], np.random.default_rng(seed).dirichlet([0.3] * 4)])


def assert_overlap(first, second):
    assert np.all(first.lower <= second.upper)
    assert np.all(second.lower <= first.upper)


def quietly(call, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=jd.ConvergenceWarning):
        return call(*arguments, **options)


@pytest.mark.parametrize("seed", range(12))
def test_the_best_reply_is_bounded_at_any_width_in_exact_arithmetic(seed):
    rng = np.random.default_rng(seed)
    terms, steps, states, actions = 3, 3, 2, 2 + seed % 2
    kernels = rng.dirichlet(np.ones(states + 1), (terms, steps - 1, states, actions))[..., 1:]
    kernels = kernels if seed % 3 else 0.9 * kernels[:1] + 0.1 * kernels
    gains = rng.uniform(size=(terms, steps, states, actions))
    score = Recursions(rng.dirichlet(np.ones(states), terms), kernels, gains)
    starts, moves, paid = map(np.vectorize(Fraction), (score.starts, kernels, gains))

    def exact(policy):
        later = paid[:, -1, range(states), policy[-1]]
        for step in reversed(range(steps - 1)):
            at = slice(None), step, range(states), policy[step]
            later = paid[at] + (moves[at] * later[:, None]).sum(axis=-1)
        return (starts * later).sum()

    policies = np.reshape(
        list(itertools.product(range(actions), repeat=steps * states)), (-1, 3, 2)
    )
    best = max(map(exact, policies))
    search = BestReply(score, np.ones(gains.shape[1:], bool), roundings=0)
    for width, target in itertools.product([1, 2, 5, 100], [0, float(best), 10]):
        reply = search.search(target, policies[:1], width)
        assert best <= Fraction(reply.bound)
        assert reply.complete or width < 100
        if reply.complete and target == 0:
            assert reply.bound == pytest.approx(float(best), abs=1e-11)
            assert exact(reply.actions[0]) == best


@pytest.mark.parametrize("divergence", ["rl", "hellinger"])
@pytest.mark.parametrize("seed", range(8))
def test_the_grid_of_ratios_bounds_every_policy(seed, divergence):
    """The supports are not nested, the first laws differ, and the given rewards may be negative."""
    arguments, rng = random_arguments(seed), np.random.default_rng(seed)
    models = jd.models.tabular_mdp(**arguments | {"rewards": arguments["rewards"] - 5})
    nu, reference = rng.dirichlet(np.ones(SIZE)) * [1, 1, seed % 2, 0], references(seed)[seed // 4]
    parts = recursions.divergences(models, divergence, 3 * nu, reference)
    parts.append(recursions.values(models, models.rewards, nu))
    plain, score = Recursions.total(parts), recursions.in_threes(models, parts, 3 * nu, reference)
    anything, none = np.ones(models.layout, bool), np.zeros((0, STEPS, STATES), int)
    exact = BestReply(plain, anything, 0).search(0, none, 512)
    assert exact.complete
    for points, width in itertools.product([3, 40, 2000], [1, 3, 512]):
        reply = BestReply(score, anything, 0, RatioBound(score, points)).search(0, none, width)
        assert exact.best <= reply.bound
        assert width < 512 or reply.best == pytest.approx(exact.best, rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("gamma", "value"), [(1, 4.18100254e-4), (10, 6.00325e-5)])
def test_river_swim_closes_at_its_hardest_reference(gamma, value):
    assert jd.dec(jd.models.river_swim(), gamma, 11).converged
    found = jd.dec(jd.models.river_swim(), gamma, 11, rtol=1e-5)
    assert found.converged and (found.lower, found.upper) == pytest.approx((value, value), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("divergence", ["rl", "hellinger"])
@pytest.mark.parametrize("name", ["regret", "pac", "reward-free"])
def test_brackets_match_enumeration_and_hold_on_any_budget(name, divergence):
    wide = 0
    for seed in range(8):
        arguments = random_arguments(seed)
        models = jd.models.tabular_mdp(**arguments)
        problem = GAMMAS, references(seed), goal_of(name, seed), divergence
        exact = jd.dec(enumerated(arguments), *problem)
        found = jd.dec(models, *problem, policies="all")
        assert found.converged.shape == (3, 2)
        assert found.converged.all()
        assert_overlap(found, exact)
        assert np.all((found.lower <= found.value) & (found.value <= found.upper))
        decisions = problem[2].decision_class(models)
        assert np.array_equal(
            decisions.with_extra_policies(found.policies).policies, found.policies
        )
        assert not found.policies[:, ~arguments["available"]].any()
        for budget in (1, 3000):
            cut = quietly(jd.dec, models, *problem, policies="all", search_budget=budget)
            assert_overlap(cut, exact)
            wide += np.sum(~cut.converged)
    assert wide > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regret", "reward-free"])
def test_the_returned_strategies_prove_the_upper_bound(name):
    goal, weights = goal_of(name, 0), references(0)
    models = jd.models.tabular_mdp(**random_arguments(6))
    found = jd.dec(models, GAMMAS, weights, goal, policies="all")
    longer = goal.decision_class(models).with_policies(found.policies)
    for row, column in np.ndindex(found.upper.shape):
        x = found.p[row, column]
        if goal.separate_output:
            x = np.append(x, found.output[row, column])
        payoffs = jd.pure.dec_game(longer, GAMMAS[row, 0], weights[column], goal).times(x)
        assert payoffs.max() == pytest.approx(found.upper[row, column], rel=1e-5, abs=1e-6)


@pytest.mark.slow
def test_gaps_are_to_the_true_optimum_whatever_is_listed():
    arguments = random_arguments(1)
    uniform = np.full((1, STATES, ACTIONS), 0.5)
    models = jd.models.tabular_mdp(**arguments, policies=uniform)
    found = jd.dec(models, 0.02, 0, policies="all")
    assert found.lower > 0
    assert_overlap(found, jd.dec(enumerated(arguments), 0.02, 0))
    assert np.all(found.policies[0] == 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [1, 3])
def test_stationary_tables(horizon):
    arguments = random_arguments(3)
    arguments |= {name: arguments[name][:, 0] for name in ("transitions", "rewards")}
    arguments |= {"available": [[True, True], [False, True], [True, True]], "horizon": horizon}
    problem = GAMMAS, references(3), jd.goals.Regret(), "hellinger"
    found = jd.dec(jd.models.tabular_mdp(**arguments), *problem, policies="all")
    assert_overlap(found, jd.dec(enumerated(arguments), *problem))


@pytest.mark.slow
def test_one_model_and_extreme_gammas():
    arguments = random_arguments(2)
    gammas = [1e-300, 1e9, 1e100]
    found = quietly(jd.dec, jd.models.tabular_mdp(**arguments), gammas, 0, policies="all")
    assert_overlap(found, quietly(jd.dec, enumerated(arguments), gammas, 0))
    alone = jd.dec(jd.models.river_swim(1, states=2, horizon=2), 1, 0, policies="all")
    assert alone.lower <= 0 <= alone.upper


@pytest.mark.slow
def test_close_mdps_close_and_the_policies_found_lower_the_listed_dec():
    models = jd.models.tabular_mdp(*close_mdps(0, states=4, steps=7))
    found = jd.dec(models, 3, 0, policies="all")
    assert found.duality_gap <= 1e-3 * found.upper
    longer = models.with_extra_policies(found.policies)
    assert longer.shape[1] > models.shape[1]
    assert_overlap(found, jd.dec(longer, 3, 0, policies="listed"))
    assert found.upper < jd.dec(models, 3, 0, policies="listed").lower


@pytest.mark.slow
def test_a_spent_budget_warns_and_a_larger_one_narrows_the_bracket():
    models, widths = jd.models.tabular_mdp(*unrelated_mdps(size=4, states=3, steps=8)), []
    for budget in (1, 1e6):
        with pytest.warns(jd.ConvergenceWarning, match="raise search_budget") as caught:
            found = jd.dec(models, 0.01, 0, policies="all", search_budget=budget)
        assert len(caught) == 1
        assert not found.converged
        assert found.lower >= 0
        widths.append(found.duality_gap)
    assert widths[1] < widths[0]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [1, 1e5])
def test_a_search_that_cannot_begin_says_what_it_would_cost(budget):
    models = jd.models.tabular_mdp(*unrelated_mdps(size=4, states=3, steps=8))

    def warned(budget):
        with pytest.warns(jd.ConvergenceWarning) as caught:
            found = jd.dec(models, 0.01, "uniform", search_budget=budget)
        return found.lower, str(caught[0].message)

    unsearched, message = warned(budget)
    cost = float(re.search(r"could not begin, as its first step costs (\S+)", message)[1])
    assert warned(0.8 * cost)[0] == pytest.approx(unsearched)
    searched, message = warned(1.5 * cost)
    assert searched > unsearched and "cut short" in message


@pytest.mark.slow
@pytest.mark.parametrize(("name", "seed"), [("regret", 6), ("reward-free", 4)])
def test_the_worst_case_agrees_with_enumeration(name, seed):
    arguments, goal, gammas = random_arguments(seed), goal_of(name, seed), np.array([0.5, 0.02])
    models, every = jd.models.tabular_mdp(**arguments), enumerated(arguments)
    worst = jd.worst_case_dec(models, gammas, goal, policies="all", steps=0)
    assert worst.converged.all()
    assert_overlap(worst.solution, jd.dec(every, gammas, worst.reference, goal))
    tried = np.vstack([np.eye(SIZE), np.random.default_rng(0).dirichlet([0.3] * SIZE, 100)])
    assert np.all(jd.dec(every, gammas, tried[:, None], goal).lower <= worst.upper)


def test_the_worst_case_holds_for_a_poor_list_and_no_budget():
    arguments = random_arguments(1)
    models = jd.models.tabular_mdp(**arguments, policies=np.full((1, STATES, ACTIONS), 0.5))
    worst = quietly(jd.worst_case_dec, models, 0.02, policies="all", steps=0, search_budget=1)
    assert np.shape(worst.upper) == ()
    exact = jd.dec(enumerated(arguments), 0.02, worst.reference)
    assert worst.lower <= exact.upper
    assert 0 < exact.lower <= worst.upper


def test_extra_policies_keep_the_list_and_its_names():
    left, right = np.eye(2)[:, None]
    models = jd.models.contextual_bandit([[[0.7, 0.3]]], [1], [left, left], policy_names=["a", "b"])
    longer = models.with_extra_policies([right, left, right])
    assert longer.policies[:, 0].tolist() == [left.tolist(), left.tolist(), right.tolist()]
    assert longer.policy_names == ("a", "b", "policy 2")
    barred = jd.models.contextual_bandit([[[0.7, 0.3]]], [1], available=[[True, False]])
    with pytest.raises(ValueError, match="not available"):
        barred.with_extra_policies([right])
    with pytest.raises(ValueError, match="policies has shape"):
        models.with_extra_policies(np.ones((1, 3, 1)))


def test_a_random_policy_that_is_listed_is_not_added_again():
    given = np.random.default_rng(0).dirichlet(np.ones(7), (40, 2))
    models = jd.models.contextual_bandit(np.zeros((1, 2, 7)), [0.5, 0.5], given)
    assert models.with_extra_policies(given).shape == models.shape
    assert models.with_extra_policies(models.policies).shape == models.shape


class DoubledRegret(jd.goals.Regret):
    def losses(self, models, truths):
        return 2 * super().losses(models, truths)


class DoubledRewardFree(jd.goals.RewardFree):
    def losses(self, models, truths):
        return 2 * super().losses(models, truths)


class DoubledValues(jd.pure.TabularMDP):
    def policy_values(self):
        return 2 * super().policy_values()


LOCKS = jd.models.combination_lock(length=2)


@pytest.mark.parametrize("call", ["dec", "worst_case_dec"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixture": True}, "mixture=True"),
        ({"divergence": lambda *_, mixture: 0}, "it is a function"),
        ({"goal": jd.goals.ModelEstimation()}, "goal is ModelEstimation"),
        ({"goal": DoubledRegret()}, "goal is DoubledRegret"),
        ({"goal": DoubledRewardFree(np.zeros((1, 2, 2)))}, "goal is DoubledRewardFree"),
        ({"models": jd.models.bernoulli_bandit([[0.7, 0.3]])}, "is a BernoulliBandit"),
        ({"models": jd.models.tiger()}, "tabular MDPs, but models is a POMDP"),
        ({"models": DoubledValues(**vars(LOCKS))}, "DoubledValues redefines"),
        ({"models": LOCKS.replace(rewards=None)}, "no rewards"),
        ({"policies": "every"}, "policies"),
        ({"policies": LOCKS.policies}, "with_extra_policies"),
        ({"search_budget": 0}, "search_budget"),
        ({"policies": "listed", "search_budget": 10}, "policies is 'listed'"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(call, options, message):
    given = {"models": LOCKS, "gamma": 1, "policies": "all"} | options
    with pytest.raises(ValueError, match=message):
        getattr(jd, call)(**given, **({"reference": 0} if call == "dec" else {}))


@pytest.mark.slow
def test_the_command_line(tmp_path):
    transitions, initial, rewards = close_mdps(0, states=4, steps=7)
    np.savez(
        path := tmp_path / "mdps.npz", transitions=transitions, initial=initial, rewards=rewards
    )
    command = "dec", path, "--gamma", "3", "--reference", "0", "--policies", "all"
    (entry,) = json.loads(output_of(*command, "--json"))
    found = jd.dec(jd.models.tabular_mdp(transitions, initial, rewards), 3, 0, policies="all")
    assert (entry["lower"], entry["upper"]) == pytest.approx((found.lower, found.upper))
    assert len(entry["p"]) == len(entry["policies"])
    assert "over every Markov policy" in output_of(*command)
    assert "search_budget" in error_of(*command, "--search-budget", "0")
