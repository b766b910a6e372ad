"""The DEC of a whole continuous class, checked and timed against CVXPY with Clarabel."""

import itertools
import warnings

import cvxpy
import jax
import numpy as np

import jaxdec as jd
from benchmarks.peers.settings import EXACT, Timing, ranked, settings_table
from benchmarks.sections.dig_dec import CLARABEL_OPTIONS, GAP, median_seconds
from benchmarks.tables import Table, number
from jaxdec.models.continuous.base import Span, UnitBox
from jaxdec.objectives.continuous.dec import whole_class_dec
from jaxdec.solvers.solve import DEFAULTS

GOALS = {"regret": jd.goals.Regret(), "PAC": jd.goals.PAC()}
GAMMAS = (1.0, 100.0)
TIME_LIMIT = 60
OPTIONS = {name: CLARABEL_OPTIONS[name] for name in ("defaults", "QDLDL, neither")} | {
    "faer, no refinement": {"direct_solve_method": "faer", "iterative_refinement_enable": False}
}

solve = jax.jit(whole_class_dec, static_argnames="divergence")


def squares_within(roots, first, second) -> cvxpy.Constraint:
    """Entry by entry, the square of `roots` is at most the product of the other two."""
    roots, first, second = (cvxpy.vec(table, order="C") for table in (roots, first, second))
    return cvxpy.SOC(first + second, cvxpy.vstack([2 * roots, first - second]))


def adversary_program(nu, means, penalties, constraints, goal: str) -> cvxpy.Problem:
    """Row b of `means` is a model's means times its weight. `penalties` has one for each arm."""
    losses = cvxpy.trace(means) - means.sum(axis=0)
    value = cvxpy.min(losses - penalties)
    if goal == "PAC":
        value = cvxpy.min(losses) - cvxpy.max(penalties)
    return cvxpy.Problem(cvxpy.Maximize(value), [nu.sum() == 1, *constraints])


def adversary_cones(features, reference, gamma, goal="regret", divergence="rl", radius=None):
    """A second-order cone for each pair of arms. Without `features`, the class is the box."""
    design = np.eye(len(reference)) if features is None else features
    arms, centre = len(design), design @ reference
    nu, thetas = cvxpy.Variable(arms, nonneg=True), cvxpy.Variable(design.shape)
    means, weights = thetas @ design.T, cvxpy.outer(nu, np.ones(arms))
    first, second = cvxpy.Variable((arms, arms)), cvxpy.Variable((arms, arms))
    if divergence == "rl":
        constraints = [squares_within(means - cvxpy.outer(nu, centre), weights, first)]
        divergences = first.sum(axis=0)
    else:
        sides = (first, means), (second, weights - means)
        constraints = [squares_within(roots, weights, chances) for roots, chances in sides]
        divergences = 2 - 2 * cvxpy.multiply(first.sum(axis=0), np.sqrt(centre))
        divergences -= 2 * cvxpy.multiply(second.sum(axis=0), np.sqrt(1 - centre))
    if features is None:
        constraints += [means >= 0, means <= weights]
    if radius is not None:
        constraints.append(cvxpy.SOC(radius * nu, thetas, axis=1))
    return adversary_program(nu, means, gamma * divergences, constraints, goal)


def learner_cones(features, reference, gamma):
    """Each arm's advantage is estimated from the arms played, with the least variance."""
    arms, centre = len(features), features @ reference
    p, played = cvxpy.Variable(arms, nonneg=True), cvxpy.Variable(len(reference))
    estimators, variances = cvxpy.Variable((arms, arms)), cvxpy.Variable((arms, arms))
    constraints = [
        p.sum() == 1,
        played == p @ features,
        estimators @ features == features - cvxpy.outer(np.ones(arms), played),
        squares_within(estimators, cvxpy.outer(np.ones(arms), p), variances),
    ]
    value = cvxpy.max(centre + variances.sum(axis=1) / (4 * gamma)) - played @ reference
    return cvxpy.Problem(cvxpy.Minimize(value), constraints)


# Semidefinite forms are left out. At 100 arms, Clarabel takes longer to set one up than to solve
# these, whether it has a Schur complement for each arm or one matrix that it splits into cliques.
FORMULATIONS = {"adversary's cones": adversary_cones, "learner's cones": learner_cones}


def clarabel(name: str, problem: cvxpy.Problem, solution: jd.Solution, **options) -> Timing:
    """Clarabel's own solve time, and how far its value lies outside the bracket."""
    settings = {"tol_gap_abs": GAP, "tol_gap_rel": GAP, "time_limit": TIME_LIMIT} | options
    try:
        with warnings.catch_warnings(action="ignore"):  # inaccuracy shows in the table
            problem.solve(cvxpy.CLARABEL, warm_start=False, **settings)
    except cvxpy.SolverError:
        return Timing(name, np.inf, np.inf, 1, 1)
    miss = max(solution.lower - problem.value, problem.value - solution.upper, 0)
    failed = miss > EXACT * max(1, abs(solution.value))
    return Timing(name, problem.solver_stats.solve_time, miss, int(failed), 1)


def solved(features, reference, gamma, goal="regret", divergence="rl", radius=None) -> jd.Solution:
    region = UnitBox() if features is None else Span(features, 1.0)
    with jax.enable_x64(True):
        arguments = GOALS[goal], divergence, DEFAULTS, None, radius
        return jax.device_get(solve(region, gamma, reference, *arguments))


def linear_class(arms: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Features, and a reference of norm one."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=size)
    return rng.normal(size=(arms, size)) / np.sqrt(size), theta / np.linalg.norm(theta)


def agreement() -> Table:
    features, theta = linear_class(8, 3)
    means = np.array([0, 0.1, 0.35, 0.5, 0.5, 0.8, 0.95, 1])
    classes = {
        "box, squared error": (None, means, "rl", None),
        "box, Hellinger": (None, means, "hellinger", None),
        "free theta": (features, theta, "rl", None),
        "ball, reference inside": (features, theta, "rl", 1.5),
        "ball, reference outside": (features, theta, "rl", 0.5),
    }
    columns = "Class", "Goal", "gamma", "DEC", "Gap", "Clarabel's distance from the bracket"
    table = Table("Whole classes of eight arms", *columns)
    for name, goal, gamma in itertools.product(classes, GOALS, (0.5, 10.0)):
        design, reference, divergence, radius = classes[name]
        arguments = design, reference, gamma, goal, divergence, radius
        ours = solved(*arguments)
        theirs = clarabel(name, adversary_cones(*arguments), ours)
        if theirs.failures or not ours.converged:
            raise SystemExit(
                f"Error: for {name}, {goal} and gamma {gamma:g}, the bracket is [{ours.lower}, "
                f"{ours.upper}], and Clarabel's value is {theirs.gap:.1e} from it."
            )
        cells = number(gamma, "g"), number(ours.value, ".6f"), number(ours.duality_gap, ".0e")
        table.add(name, goal, *cells, number(theirs.gap, ".0e"))
    return table


def best_of_clarabel(arguments: tuple, solution: jd.Solution) -> list[Timing]:
    """Each formulation at its best setting, the best first. None waits long for a slow setting."""
    found, limit = [], TIME_LIMIT
    for name, build in FORMULATIONS.items():
        problem, trials = build(*arguments), []
        for setting, options in OPTIONS.items():
            label = f"{name}; {setting}"
            trials.append(clarabel(label, problem, solution, time_limit=limit, **options))
            if not trials[-1].failures:
                limit = min(limit, 1 + 5 * trials[-1].seconds)
        found.append(ranked(trials)[0])
    return ranked(found)


def report(quick: bool) -> list[Table]:
    checked, (arms, size) = agreement(), (8, 3) if quick else (100, 20)
    table = Table(
        f"Milliseconds for one solve of regret, with {arms} arms and a free theta of size {size}",
        *("gamma", "jaxdec", "Steps", "Gap", "Clarabel", "Its error", "x Clarabel"),
    )
    chosen = []
    for gamma in GAMMAS[:1] if quick else GAMMAS:
        arguments = *linear_class(arms, size), gamma
        solution, ours = solved(*arguments), median_seconds(lambda a=arguments: solved(*a), 21)
        found = best_of_clarabel(arguments, solution)
        chosen.append((f"{gamma:g}", "Clarabel", found, ours))
        table.add(
            *(number(gamma, "g"), number(1e3 * ours, ".1f"), number(solution.steps)),
            *(number(solution.duality_gap, ".0e"), number(1e3 * found[0].seconds, ",.0f")),
            *(number(found[0].gap, ".0e"), number(found[0].seconds / ours, ",.0f")),
        )
    return [checked, table, settings_table("gamma", chosen)]
