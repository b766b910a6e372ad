import itertools
from decimal import Decimal

import jax
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.models.continuous.base import Span, UnitBox
from jaxdec.objectives.continuous.dec import cold_start, whole_class_dec
from jaxdec.solvers.solve import DEFAULTS
from tests.support.oracles import game_value, regrets
from tests.support.whole_class import ARMS, KINDS, SIZE, Case, degenerate_case, proved_bracket

pytestmark = pytest.mark.usefixtures("float64")

REGRET, PAC = GOALS = jd.goals.Regret(), jd.goals.PAC()
each_goal = pytest.mark.parametrize("goal", GOALS, ids=["regret", "PAC"])
each_kind = pytest.mark.parametrize("kind", KINDS)
compiled = jax.jit(whole_class_dec, static_argnames="divergence")


def traced(case, goal, start=None):
    region = UnitBox() if case.features is None else Span(case.features, 1.0)
    arguments = goal, case.divergence, DEFAULTS, start, case.radius
    return compiled(region, case.gamma, case.reference, *arguments)


def solved(case, goal, start=None, dtype=np.float64):
    """Always with a start and with strong types, so that each game compiles once."""
    case = Case(case.kind, *jax.tree.map(lambda x: np.asarray(x, dtype), case[1:]))
    arms = len(case.reference if case.features is None else case.features)
    return jax.device_get(traced(case, goal, start or cold_start(arms, goal, dtype)))


def plain_case(kind, gamma=1.0):
    rng = np.random.default_rng(0)
    if kind in ("box", "hellinger"):
        return Case(kind, gamma, rng.uniform(0.1, 0.9, ARMS))
    theta, features = 0.2 * rng.normal(size=SIZE), rng.normal(size=(ARMS, SIZE))
    return Case(kind, gamma, theta, features, 0.6 if kind == "ball" else None)


def assert_proved(case, solution, goal):
    lower, upper = proved_bracket(case, solution, goal.separate_output)
    assert Decimal(float(solution.lower)) <= lower, case
    assert upper <= Decimal(float(solution.upper)), case
    assert solution.lower <= solution.value <= solution.upper, case


@pytest.mark.slow
@each_goal
@each_kind
def test_the_strategies_prove_the_bracket_on_degenerate_classes(kind, goal):
    for seed in range(300):
        case = degenerate_case(kind, seed)
        solution = solved(case, goal)
        assert solution.converged, case
        if seed < 27:
            assert_proved(case, solution, goal)


@pytest.mark.slow
@pytest.mark.parametrize("kind, goal", list(zip(KINDS, (PAC, REGRET, PAC, REGRET), strict=True)))
def test_float32_is_followed_and_certified(kind, goal):
    for seed in range(27):
        case = degenerate_case(kind, seed)
        case = Case(kind, *jax.tree.map(np.float32, case[1:]))
        solution = solved(case, goal, dtype=np.float32)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(solution)} == {
            "float32",
            "int32",
            "bool",
        }
        assert_proved(case, solution, goal)
    for gamma in 1e-3, 1, 1e3, 1e8:
        assert solved(plain_case(kind, gamma), goal, dtype=np.float32).converged


@pytest.mark.slow
@each_goal
def test_nearly_dependent_features_widen_the_bracket_and_never_break_it(goal):
    case, widths = plain_case("free"), []
    for distance in 1e-4, 1e-7, 1e-10, 1e-13:
        nearly = case._replace(features=case.features @ [[1, 0, 1], [0, 1, 1], [0, 0, distance]])
        solution = solved(nearly, goal)
        assert_proved(nearly, solution, goal)
        widths.append(solution.duality_gap)
    assert widths[0] <= 1e-7 < widths[-1]


def grid_value(case, goal, means, centre):
    """By HiGHS."""
    divergences = (means - centre) ** 2
    if case.kind == "hellinger":
        divergences = 2 - 2 * np.sqrt(means * centre) - 2 * np.sqrt((1 - means) * (1 - centre))
    blocks = [regrets(means), -case.gamma * divergences]
    if goal.separate_output:
        return game_value(np.hstack(blocks), [len(centre)] * 2)
    return game_value(sum(blocks))


@pytest.mark.slow
@pytest.mark.parametrize("kind, goal", [("box", PAC), ("hellinger", REGRET)])
def test_the_box_agrees_with_a_fine_grid(kind, goal):
    points = np.linspace(0, 1, 101)
    grid = np.array(list(itertools.product(points, repeat=2)))
    for gamma, reference in (0.7, [0.3, 0.6]), (4, [0.5, 0.55]), (0.4, [0.0, 1.0]):
        case = Case(kind, gamma, np.array(reference))
        solution, value = solved(case, goal), grid_value(case, goal, grid, case.reference)
        assert solution.lower - 3e-4 <= value <= solution.upper + 1e-9


@pytest.mark.slow
@each_goal
@pytest.mark.parametrize("reference", [(0.3, -0.2, 0), (1.5, 0.5, 0)], ids=["inside", "outside"])
def test_the_ball_agrees_with_a_fine_grid(reference, goal):
    features = plain_case("ball").features * [1, 1, 0]
    case = Case("ball", 0.8, np.array(reference), features, 1.0)
    disc = np.outer(np.linspace(0, 1, 41), np.exp(2j * np.pi * np.arange(240) / 240)).ravel()
    means = np.column_stack([disc.real, disc.imag]) @ features[:, :2].T
    solution, value = solved(case, goal), grid_value(case, goal, means, features @ reference)
    assert solution.lower - 2e-3 <= value <= solution.upper + 1e-9


@pytest.mark.slow
@each_goal
def test_a_loose_bound_changes_nothing(goal):
    free = solved(plain_case("free"), goal)
    loose = solved(plain_case("ball")._replace(radius=50), goal)
    assert loose.value == pytest.approx(free.value, rel=3e-7)


@pytest.mark.parametrize("kind", ["free", "ball"])
@pytest.mark.parametrize("reward, feature", [(1e-25, 1), (1e25, 1), (1, 1e-25), (1e10, 1e25)])
def test_units_do_not_matter(kind, reward, feature):
    case, theta = plain_case(kind), reward / feature
    radius = case.radius and case.radius * theta
    scaled = Case(
        kind, case.gamma / reward, case.reference * theta, case.features * feature, radius
    )
    solution = solved(scaled, REGRET)
    assert solution.converged
    assert solution.value / reward == pytest.approx(solved(case, REGRET).value, rel=3e-7)


@pytest.mark.slow
@pytest.mark.parametrize("kind, goal", list(zip(KINDS, (REGRET, PAC, REGRET, PAC), strict=True)))
def test_gradients_match_finite_differences(kind, goal):
    arguments, rng = jax.tree.map(np.asarray, plain_case(kind)[1:]), np.random.default_rng(0)
    gradients = jax.jit(jax.grad(lambda given: traced(Case(kind, *given), goal).value))(arguments)
    for index, argument in enumerate(arguments):
        if argument is None:
            continue
        step = 1e-3 * rng.normal(size=argument.shape)
        higher, lower = (
            solved(Case(kind, *arguments[:index], moved, *arguments[index + 1 :]), goal).value
            for moved in (argument + step, argument - step)
        )
        assert abs(higher - lower) > 1e-6
        assert 2 * np.sum(gradients[index] * step) == pytest.approx(higher - lower, rel=2e-3)


@pytest.mark.slow
@each_kind
def test_a_warm_start_saves_steps(kind):
    case = plain_case(kind)
    nearby = case._replace(gamma=1.002, reference=case.reference * 1.002)
    cold, warm = solved(nearby, PAC), solved(nearby, PAC, solved(case, PAC).warm_start)
    assert warm.converged
    assert warm.steps < cold.steps
    assert warm.value == pytest.approx(cold.value, abs=2e-7)


@pytest.mark.slow
@each_kind
def test_any_warm_start_is_safe(kind):
    case, rng = plain_case(kind), np.random.default_rng(0)
    cold = solved(case, REGRET)
    for spoil in (
        lambda x: x * np.nan,
        lambda x: 0 * x,
        lambda x: 10 ** rng.uniform(-99, 99, len(x)),
    ):
        warm = solved(case, REGRET, jax.tree.map(spoil, cold.warm_start))
        assert warm.converged
        assert warm.value == pytest.approx(cold.value, abs=2e-7)


@each_kind
def test_invalid_numbers_are_reported_as_data(kind):
    case = plain_case(kind)
    changes = [{"gamma": gamma} for gamma in (0, -1, np.nan, np.inf)]
    changes.append({"reference": case.reference * np.nan})
    if case.features is None:
        changes.append({"reference": case.reference + 1})
    else:
        changes.append({"features": case.features * np.inf})
    if case.radius:
        changes += [{"radius": radius} for radius in (0, -1, np.inf)]
    for change in changes:
        solution = solved(case._replace(**change), REGRET)
        assert (solution.lower, solution.upper, solution.converged) == (-np.inf, np.inf, False)
        assert solution.p.sum() == pytest.approx(1)


def test_a_failed_task_leaves_the_rest_of_a_batch_alone():
    case, gammas = plain_case("ball"), np.array([0.1, np.nan, 30])
    batch = jax.vmap(lambda gamma: traced(case._replace(gamma=gamma), REGRET))(gammas)
    assert batch.converged.tolist() == [True, False, True]
    for task in 0, 2:
        alone = solved(case._replace(gamma=gammas[task]), REGRET)
        assert batch.value[task] == pytest.approx(alone.value, abs=2e-7)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"region": None}, "only be drawn from"),
        ({"divergence": "hellinger"}, "not concave"),
        ({"divergence": lambda *_: 0}, "divergence is a function"),
        ({"goal": jd.goals.ModelEstimation()}, "only for Regret and PAC"),
        ({"region": UnitBox(), "norm_bound": 1}, "this class has none"),
        ({"reference": np.zeros(4)}, "reference has 4 entries"),
        ({"reference": "uniform"}, "one model's parameters"),
    ],
)
def test_games_that_do_not_exist_are_refused(changes, message):
    arguments = {"region": Span(np.eye(3), 1), "gamma": 1, "reference": np.zeros(3)}
    arguments |= {"goal": REGRET, "divergence": "rl", "settings": DEFAULTS}
    with pytest.raises(ValueError, match=message):
        whole_class_dec(**arguments | changes)
