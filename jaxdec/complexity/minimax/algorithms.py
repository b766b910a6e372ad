"""Upper bounds on the minimax value, each from an algorithm whose expected loss can be bounded."""

import math

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.gap_table import ULP, GapTable, value_constant
from jaxdec.complexity.references import evenly_spaced
from jaxdec.solvers.eager import solve_padded

# Past either limit, the bounds that compare all pairs of models are left out.
_MAX_PAIRS = 2**20
_MAX_PAIR_ENTRIES = 2**24
_HARDEST_PAIRS = 128  # those that a design tries to separate
_THRESHOLDS = np.geomspace(1e-6, 1, 25)  # of a mistake that is let go, as shares of the largest
# The lengths of exploring that are tried take so many entries in all, within these limits.
_LENGTH_ENTRIES = 2**24
_MIN_LENGTHS = 24
_MAX_LENGTHS = 512


def upper_bounds(
    table: GapTable, horizons: Int[np.ndarray, " horizons"]
) -> dict[str, Float[np.ndarray, " horizons"]]:
    """Returns the bounds that apply, by name: on the total regret, or on the recommendation."""
    (size, policies), rounds = table.gaps.shape, horizons.astype(float)
    best = np.unique(table.gaps.argmin(axis=1))
    dimension, slack = table.value_dimension(best)
    totals = {"best fixed distribution": rounds * table.blind_game.upper}

    def add(name: str, rate: float) -> None:
        totals[name] = np.sqrt(rate * rounds) + slack * rounds

    # A bound on every prior's regret bounds the minimax regret, since the class is finite.
    if (variance := table.reward_variance()) < math.inf:
        add("Thompson sampling", 2 * variance * dimension * math.log(len(best)))
        if (width := table.models.facts().shown_reward_range) < math.inf:
            add("bandit of the best policies", 2 * width**2 * len(best))
    distances = None
    if size**2 <= _MAX_PAIRS and size**2 * policies <= _MAX_PAIR_ENTRIES:
        distances = table.hellinger_bounds(np.eye(size))[0]
        constant = value_constant(table.values[:, best], distances[..., best], table.gap_error)
        if constant < math.inf:
            add("E2D", 2 * constant * dimension * math.log(size))
    # Recommending the average of what was played turns regret into a PAC bound.
    bounds = {name: total / rounds if table.is_pac else total for name, total in totals.items()}
    if distances is not None:
        bounds["explore then commit"] = _explore_then_commit(table, distances, rounds)
        if not table.is_pac:
            bounds["follow the likeliest"] = _follow_the_likeliest(table, distances, rounds)
    return {name: bound * (1 + ULP * (64 + 4 * size)) for name, bound in bounds.items()}


def _follow_the_likeliest(
    table: GapTable,
    distances: Float[np.ndarray, "models models policies"],
    rounds: Float[np.ndarray, " horizons"],
) -> Float[np.ndarray, " horizons"]:
    """Bounds the regret of always playing the best policy of the likeliest model.

    Under M, the root of the likelihood ratio of M' is a supermartingale, and its mean shrinks by
    1 - H^2 / 2 whenever M' is followed. So M' is followed at most 2 / H^2 times on average.
    Mistakes below a threshold are instead allowed in every round.
    """
    best, models = table.gaps.argmin(axis=1), np.arange(len(table.gaps))
    mistakes = table.gaps[:, best]
    with np.errstate(divide="ignore", over="ignore"):
        costs = 2 * (mistakes + table.gap_error) / distances[:, models, best]
    thresholds = np.append(0, mistakes.max() * _THRESHOLDS)
    totals = np.array([np.where(mistakes > cut, costs, 0).sum(axis=1).max() for cut in thresholds])
    return (totals + rounds[:, None] * (thresholds + table.gap_error)).min(axis=1)


def _explore_then_commit(
    table: GapTable,
    distances: Float[np.ndarray, "models models policies"],
    rounds: Float[np.ndarray, " horizons"],
) -> Float[np.ndarray, " horizons"]:
    """Bounds the loss of drawing n policies from a design, and then trusting the likeliest model.

    Under M, model M' is at least as likely with probability at most (1 - E[H^2] / 2)^n. The loss
    is largest if the costliest mistakes take all of that probability, until it sums to one.
    """
    size = len(table.gaps)
    mistakes = table.gaps[:, table.gaps.argmin(axis=1)]
    designs, order = _designs(distances, mistakes), np.argsort(-mistakes, axis=1)
    mistakes = np.take_along_axis(mistakes, order, axis=1)
    steps = mistakes - np.pad(mistakes[:, 1:], ((0, 0), (0, 1)))
    count = _LENGTH_ENTRIES // (size * (size + len(rounds)))
    count = int(np.clip(count, _MIN_LENGTHS, _MAX_LENGTHS))
    lengths = np.unique(np.geomspace(1, rounds.max(), count).round())
    if table.is_pac:
        lengths = np.union1d(lengths, rounds[evenly_spaced(len(rounds), count)])
    best = np.full(len(rounds), np.inf)
    for design in designs:
        halves = (distances @ design) * (1 - 4 * ULP * (len(design) + 8)) / 2
        rates = np.take_along_axis(np.log1p(-halves.clip(max=1 - ULP)), order, axis=1)
        cost = table.gaps @ design + table.gap_error + ULP * len(design)
        for length in lengths:
            chances = np.exp(length * rates).cumsum(axis=1).clip(max=1)
            loss = (chances * steps).sum(axis=1) + 2 * table.gap_error
            if table.is_pac:
                total = loss.max()
            else:
                total = (length * cost + (rounds[:, None] - length) * loss).max(axis=1)
            best = np.where(length <= rounds, np.minimum(best, total), best)
    return best


def _designs(
    distances: Float[np.ndarray, "models models policies"],
    mistakes: Float[np.ndarray, "models models"],
) -> list[Float[np.ndarray, " policies"]]:
    """Returns uniform play, play that best separates the hardest pairs, and their average."""
    policies = distances.shape[-1]
    uniform = np.full(policies, 1 / policies)
    costly = mistakes > math.sqrt(ULP)
    if not costly.any():
        return [uniform]
    separations = distances[costly] / mistakes[costly][:, None] ** 2
    hardest = separations[np.argsort(separations.mean(axis=1))[:_HARDEST_PAIRS]]
    design = solve_padded(-hardest).p
    return [uniform, design, (uniform + design) / 2]
