"""Measures of partially observed processes: PSR rank and B-stability (Definitions F.19, F.21)."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.measures.measure import (
    TIE,
    Measure,
    largest_over_steps,
    largest_rank,
    numerical_rank,
)
from jaxdec.complexity.references import reference_numbers
from jaxdec.core import checks
from jaxdec.models.arguments import checked_class, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.pomdps.histories import HistoryPlanner
from jaxdec.models.pomdps.process import Process
from jaxdec.solvers.eager import solve_padded

_MAX_TESTS = 256
_MAX_CORNERS = 512  # of the unit ball, at which the lower bound is tried
_MAX_ROUNDS = 30  # of cutting planes
# A taller game is not padded, so each round of cutting planes would compile its own.
_MAX_PLANES = 1024
_MAX_ENTRIES = 2**24


def psr_rank(
    models: ModelClass, reference: int | str | None = None
) -> Measure[Float[np.ndarray, "histories futures"]]:
    r"""Computes how many numbers it takes to predict a process's future from its history.

    It is the largest rank, over the steps h, of the matrix

    .. math:: D_h[\tau, t] = \mathbb{P}(t \mid \tau).

    A row is a history of h observations and actions. A column is a sequence of the later
    observations, with the actions between them. Every set of core tests gives the same rank. This
    is Definition F.19 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". A POMDP's rank is at most its number of states.

    Args:
        models: A class from `jd.models.pomdp` or `jd.models.psr`.
        reference: A model's number or name. By default the measure is the largest over them all.

    Returns:
        An exact `Measure`, whose witness is the matrix at its `step`, with zeros for histories that
        cannot happen. Singular values up to 1e-9 count as zero.

    Example:
        >>> import jaxdec as jd
        >>> jd.measures.psr_rank(jd.models.random_pomdp(2, states=2)).value
        2
    """
    tree, references = _checked_tree(models), reference_numbers(reference, models)
    steps = range(tree.layout[0])
    return largest_rank(references, lambda model: (_given(tree, model, step) for step in steps))


def b_stability(
    models: ModelClass, reference: int | str | None = None, *, steps: int = 1
) -> Measure[Float[np.ndarray, " tests"]]:
    r"""Bounds how much a process magnifies an error in the chances of its next observations.

    The core tests at step h are the next m observations, or all that remain, with the actions
    between them. A B-representation's operators turn a vector q over those tests into the chances
    of whole futures. The measure is the least :math:`\Lambda` for which some representation has

    .. math::

        \max_\pi \sum_{\tau_{h:H}} \pi(\tau_{h:H}) \, \big| B_{H:h}(\tau_{h:H}) \, q \big|
        \le \Lambda \, \| q \|_{1,2} \qquad \text{for all } h \text{ and } q.

    The norm sums the sizes of q over the observations, and is Euclidean over the actions. This is
    Definition F.21 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients", which prints :math:`B_{H:h+1}` although q is over step h's tests.

    Args:
        models: A class from `jd.models.pomdp` or `jd.models.psr`, with O observations and A
            actions.
        reference: A model's number or name. By default the measure is the largest over them all.
        steps: The number m of observations in a core test. There are :math:`O^m A^{m - 1}` tests,
            and may be at most 256.

    Returns:
        A `Measure`. Its witness is a combination q of the predictive states at its `step`, on which
        all representations agree. Its upper bound is that of one representation. With `steps=1`, it
        is exact if at each step the predictive states span one dimension or all O. Otherwise it may
        be a bracket. It is infinite if the tests do not determine the future, and then the witness
        is zero.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> never_moves, emissions = np.eye(2)[None, :, None], [[[0.9, 0.1], [0.1, 0.9]]]
        >>> noisy = jd.models.pomdp(never_moves, [0.5, 0.5], emissions, None, horizon=4)
        >>> round(jd.measures.b_stability(noisy).value, 3)
        1.18
    """
    tree, references = _checked_tree(models), reference_numbers(reference, models)
    horizon, observations, actions = tree.layout
    steps = checks.integer("steps", steps, least=1, most=horizon)
    if (tests := observations**steps * actions ** (steps - 1)) > _MAX_TESTS:
        raise ValueError(
            f"steps={steps} makes {tests:,} core tests, over the limit of {_MAX_TESTS}. Use fewer "
            "steps, or fewer observations."
        )
    checks.memory("The core tests", 32.0 * tests * tree.laws.shape[1], "Use fewer steps.")
    predictor = partial(_Predictor.of, tree, steps=steps)
    ceilings = [[predictor(model, h).ceiling() for h in range(horizon)] for model in references]
    return largest_over_steps(references, ceilings, lambda model, h: predictor(model, h).norm())


@dataclass(frozen=True, eq=False)
class _Predictor:
    """The linear map from one step's predictive states to the chances of whole futures.

    It takes `coordinates @ tests` to `coordinates @ futures`. An extension to all vectors gives
    each test coordinates, and keeps those of the predictive states. It defines a B-representation.

    Attributes:
        tests: An orthonormal basis of the predictive states.
        futures: What each of those predicts, or None if the tests do not determine the future.
        states: The coordinates of the histories' predictive states.
        sequences: The number of each test's sequence of actions.
        observations: The number of observations.
        actions: The number of actions.
        remaining: The number of observations in a future.
    """

    tests: Float[np.ndarray, "rank tests"]
    futures: Float[np.ndarray, "rank futures"] | None
    states: Float[np.ndarray, "histories rank"]
    sequences: Int[np.ndarray, " tests"]
    observations: int
    actions: int
    remaining: int

    @classmethod
    def of(cls, tree: HistoryPlanner, model: int, step: int, steps: int) -> "_Predictor":
        horizon, observations, actions = tree.layout
        length = min(steps, horizon - step)
        futures, states = _given(tree, model, step), _given(tree, model, step, length)
        left, sizes, basis = np.linalg.svd(states, full_matrices=False)
        kept = sizes > TIE
        predicted = (left[:, kept] / sizes[kept]).T @ futures
        is_core = numerical_rank(futures) <= kept.sum()
        shape = (1, actions) * (length - 1) + (1,)
        numbers = np.arange(actions ** (length - 1)).reshape(shape)
        sequences = np.broadcast_to(numbers, ((observations, actions) * length)[:-1]).ravel()
        layout = observations, actions, horizon - step
        coordinates = left[:, kept] * sizes[kept]
        return cls(basis[kept], predicted if is_core else None, coordinates, sequences, *layout)

    def ceiling(self) -> float:
        """Returns the bound of the representation that projects orthogonally."""
        return np.inf if self.futures is None else self._bound(self._policy_norms(self.tests.T)[0])

    def norm(self) -> Measure[Float[np.ndarray, " tests"]]:
        if self.futures is None:
            return Measure(np.inf, np.inf, np.zeros(len(self.sequences)))
        candidates = self._candidates()
        vectors = candidates @ self.tests
        totals = np.abs(vectors) @ (self.sequences[:, None] == np.unique(self.sequences))
        lengths = np.linalg.norm(totals, axis=1)
        ratios = self._policy_norms(candidates)[0] / lengths
        lower, best = float(ratios.max()), ratios.argmax()
        # The last step alone needs a stability of one, so no bound below that is of use.
        upper = max(self._extended(max(lower, 1.0)), lower)
        return Measure(lower, upper, vectors[best] / lengths[best])

    def _candidates(self) -> Float[np.ndarray, "candidates rank"]:
        """Returns some predictive states, and combinations that vanish on as many tests as can be.

        With one sequence of actions, the latter are the corners of the unit ball.
        """
        assert self.futures is not None
        (rank, count), rng = self.tests.shape, np.random.default_rng(0)
        most = int(np.clip(_MAX_ENTRIES // self.futures.shape[1], 1, _MAX_CORNERS))
        if math.comb(count, rank - 1) <= most:
            zeros = np.array(list(itertools.combinations(range(count), rank - 1)), int)
        else:
            zeros = rng.random((most, count)).argsort(axis=1)[:, : rank - 1]
        equations = np.pad(self.tests.T[zeros], ((0, 0), (0, 1), (0, 0)))
        states = self.states[np.linalg.norm(self.states, axis=1) > TIE]
        return np.vstack([np.linalg.svd(equations)[2][:, -1], rng.permutation(states)[:most]])

    def _policy_norms(
        self, coordinates: Float[np.ndarray, "vectors rank"]
    ) -> tuple[Float[np.ndarray, " vectors"], Float[np.ndarray, "vectors rank"]]:
        """Returns the most that a policy collects of each prediction's sizes, and its gradient."""
        assert self.futures is not None
        predicted, count = coordinates @ self.futures, len(coordinates)
        totals, choices = np.abs(predicted), []
        for _ in range(self.remaining - 1):
            by_action = totals.reshape(count, -1, self.actions, self.observations).sum(axis=-1)
            choices.append(by_action.argmax(axis=-1)[..., None] == np.arange(self.actions))
            totals = by_action.max(axis=-1)
        played = np.ones(totals.shape, bool)
        for chosen in reversed(choices):
            played = (played[..., None] & chosen).reshape(count, -1).repeat(self.observations, 1)
        return totals.sum(axis=1), (played * np.sign(predicted)) @ self.futures.T

    def _bound(self, norms: Float[np.ndarray, " tests"]) -> float:
        """Returns a bound on an extension's norm, from the norm of what each test predicts."""
        peaks = np.zeros(self.sequences.max() + 1)
        np.maximum.at(peaks, self.sequences, norms)
        return float(np.linalg.norm(peaks))

    def _extended(self, enough: float) -> float:
        """Returns the least bound over the extensions that cutting planes find.

        An extension may add anything orthogonal to the predictive states. Each number that this
        leaves free is a mixture of its two extremes, so the best one for the planes so far is the
        minimiser's strategy in a game.
        """
        rank, count = self.tests.shape
        free = np.linalg.svd(self.tests)[2][rank:].T * count**1.5
        coordinates, best, planes = self.tests.T, np.inf, []
        for _ in range(_MAX_ROUNDS):
            norms, gradients = self._policy_norms(coordinates)
            if (best := min(best, self._bound(norms))) <= enough * (1 + TIE / 2) or rank == count:
                break
            planes.append(self._planes(norms, gradients))
            slopes = np.concatenate(planes)[-_MAX_PLANES:]
            offsets = np.einsum("ptr,rt->p", slopes, self.tests)
            moves = np.einsum("ptr,tf->pfr", slopes, free).reshape(len(slopes), -1, 1)
            payoff = moves * [1, -1] + offsets[:, None, None] / moves.shape[1]
            x = solve_padded(payoff.reshape(len(slopes), -1), (2,) * moves.shape[1]).p
            moved = self.tests.T + free @ (x[::2] - x[1::2]).reshape(-1, rank)
            if np.allclose(moved, coordinates, rtol=0, atol=TIE):
                break
            coordinates = moved
        return best

    def _planes(
        self, norms: Float[np.ndarray, " tests"], gradients: Float[np.ndarray, "tests rank"]
    ) -> Float[np.ndarray, "planes tests rank"]:
        """Returns linear functions of the coordinates that lie below `_bound`, and touch it here.

        Each lets one test, with either sign, stand for its sequence of actions. The other sequences
        keep the test with the largest norm.
        """
        same = self.sequences[:, None] == self.sequences
        leaders = np.where(same, norms, -1).argmax(axis=1)
        shares, is_leader = norms[leaders] / self._bound(norms), leaders == np.arange(len(norms))
        others, itself = ~same & is_leader, np.eye(len(norms))
        return (np.vstack([others + itself, others - itself]) * shares)[..., None] * gradients


def _checked_tree(models: object) -> HistoryPlanner:
    """Returns the laws of the histories, and refuses a class that does not list them."""
    example = "a class from jd.models.pomdp or jd.models.psr"
    return required_form("models", checked_class("models", models), Process, example).planner()


def _given(
    tree: HistoryPlanner, model: int, step: int, length: int | None = None
) -> Float[np.ndarray, "histories futures"]:
    """Returns the chances of the next `length` observations, or of all, after `step` others."""
    _, observations, actions = tree.layout
    count = (observations * actions) ** step
    joint = tree.chances[-1 if length is None else step + length - 1][model].reshape(count, -1)
    reached = tree.chances[step][model].reshape(count, -1).sum(axis=1, keepdims=True)
    return joint / np.where(reached > 0, reached, 1)
