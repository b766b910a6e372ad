"""Finding the Markov policy with the best score, and bounding that score. This is NP-hard.

If each term of the score chose its own actions, they would total an ideal score. One shared policy
falls short of it by the terms' gaps, V - Q, summed over the states that they reach. No gap is
negative, so a policy's first steps already bound its shortfall, and a search can drop them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.all_policies.ratios import RatioBound
from jaxdec.complexity.all_policies.recursions import Recursions
from jaxdec.models.episodic.planning import step_of

_MAX_POLICIES = 8
_MAX_SWEEPS = 4
# Local search also picks good actions in the states that a policy does not reach yet.
_MIN_REACH = 1e-12
# What underflow can lose, even after it is multiplied by the largest gamma.
_UNDERFLOW = 1e-180


class Reply(NamedTuple):
    """What one search found.

    Attributes:
        actions: Deterministic policies that beat the target, best first.
        best: The best score found, or the target if that is larger.
        bound: A certified upper bound on every Markov policy's score.
        complete: Whether the search was wide enough to rule out any better policy.
        work: How many entries of tables it computed.
    """

    actions: Int[np.ndarray, "policies steps states"]
    best: float
    bound: float
    complete: bool
    work: int


class _Beam(NamedTuple):
    """The best policies in a beam, a lower bound on any shortfall, and the search's effort."""

    actions: Int[np.ndarray, "policies steps states"]
    least_shortfall: float
    complete: bool
    nodes: int


@dataclass(frozen=True, eq=False)
class BestReply:
    """The search for the policy that maximises `score`, among the `available` actions.

    Attributes:
        score: An unavailable action must be a copy of an available one.
        roundings: How many roundings went into the weights of the score's terms.
        ratios: A second bound on each shortfall, for the same `score`, or None.
    """

    score: Recursions
    available: Bool[np.ndarray, "steps states actions"]
    roundings: int
    ratios: RatioBound | None = None

    @property
    def node_size(self) -> int:
        """The entries computed to extend one partial policy by a step."""
        return (len(self.score.starts) + 1) * self.available[0].size * (2 if self.ratios else 1)

    def search(
        self, target: float, starts: Int[np.ndarray, "policies steps states"], width: int
    ) -> Reply:
        """Looks for policies that score over `target`, with a beam of `width` partial policies.

        Local search then improves the beam's best policies, and `starts`.
        """
        ideal, cutoff = self._ideal, self._ideal - target
        beam = self._beam(cutoff, width)
        actions = np.concatenate([beam.actions, starts])
        nodes = beam.nodes + 2 * _MAX_SWEEPS * actions[..., 0].size
        actions, shortfalls = self._improved(actions)
        order = np.argsort(shortfalls, kind="stable")
        return Reply(
            np.concatenate([actions[order[shortfalls[order] < cutoff]], beam.actions[1:]]),
            ideal - shortfalls.min(initial=cutoff),
            ideal - beam.least_shortfall + self.rounding,
            beam.complete,
            nodes * self.node_size + (0 if self.ratios is None else self.ratios.work),
        )

    @property
    def ceiling(self) -> float:
        """A certified upper bound on every policy's score, which needs no search."""
        return self._ideal + self.rounding

    @cached_property
    def _q_values(self) -> Float[np.ndarray, "terms steps states actions"]:
        return self.score.optimal_q_values()

    @cached_property
    def _gaps(self) -> Float[np.ndarray, "terms steps states actions"]:
        return self._q_values.max(axis=-1, keepdims=True) - self._q_values

    @cached_property
    def _ideal(self) -> float:
        first_values = self._q_values[:, 0].max(axis=-1)
        return float(self.score.constant + (self.score.starts * first_values).sum())

    @cached_property
    def rounding(self) -> float:
        """A bound on the error of the ideal score, less a bound on a shortfall.

        Each step rounds a term's tables, gaps and reach, and adds to the shortfall state by state.
        None of the numbers involved exceeds the sum of the terms' largest values.
        """
        terms, horizon, states, actions = self._q_values.shape
        count = self.roundings + terms * (states + 2) + horizon * (states * (actions + 8) + 32)
        count += 0 if self.ratios is None else terms + horizon * 8 * (states + 8)
        size = self.score.constant + self._q_values.max(axis=(1, 2, 3)).sum()
        return float(count * math.ulp(1) * size + _UNDERFLOW)

    @cached_property
    def _barred(self) -> Float[np.ndarray, "steps states actions"]:
        """Infinity for an action that is unavailable or repeats an earlier one, and otherwise 0."""
        kernels, gaps, useful = self.score.kernels, self._gaps, self.available.copy()
        for action in range(1, useful.shape[-1]):
            same = (gaps[:, :-1, :, :action] == gaps[:, :-1, :, action, None]).all(axis=0)
            same &= (kernels[..., :action, :] == kernels[..., action, None, :]).all(axis=(0, -1))
            useful[:-1, :, action] &= ~(same & useful[:-1, :, :action]).any(axis=-1)
        return np.where(useful, 0, np.inf)

    @cached_property
    def _later_shortfalls(self) -> Float[np.ndarray, "steps states actions"]:
        """A lower bound on the shortfall after an action, if every term has a reach of one there.

        The probability that all the kernels have in common moves together, so it must take the same
        action in every term. Between close models that is most of the probability.
        """
        common = self.score.kernels.min(axis=0, keepdims=True, initial=1)
        gaps, later = self._gaps.sum(axis=0) + self._barred, np.zeros(self.available.shape)
        for step in reversed(range(len(later) - 1)):
            later[step] = step_of(common, step)[0] @ (gaps[step + 1] + later[step + 1]).min(axis=-1)
        return later

    def _beam(self, cutoff: float, width: int) -> _Beam:
        """Fixes actions from the first step on, for the `width` best nodes below `cutoff`.

        Every policy extends a node that was dropped, or one that lasted. So the least of their
        bounds holds for all policies, at any width.
        """
        horizon, states, _ = self.available.shape
        reach, shortfalls = self.score.starts[..., None], np.zeros(1)
        history, least, complete, nodes = [], np.inf, True, 0
        for step in range(horizon):
            nodes += len(shortfalls)
            now = self._gaps[:, step].transpose(1, 2, 0) @ reach.transpose(1, 0, 2)
            later = self._later_shortfalls[step, ..., None] * reach.min(axis=0, initial=1)[:, None]
            costs = now + later + self._barred[step, ..., None]
            if self.ratios is not None and step + 1 < horizon:
                ideal = np.einsum("ts,tsn->sn", self._q_values[:, step].max(axis=-1), reach)
                costs = np.maximum(costs, ideal[:, None] - self.ratios.scores(step, reach))
            bounds, parents = shortfalls + costs.min(axis=1).sum(axis=0), np.arange(len(shortfalls))
            chosen = costs.argmin(axis=1)
            if step + 1 == horizon:
                history.append((parents, chosen))
                break
            excess = costs - costs.min(axis=1, keepdims=True)
            # Where no term goes, one action stands for all.
            unreached = reach.max(axis=0, initial=0)[:, None] == 0
            excess[unreached & (np.arange(costs.shape[1])[:, None] != chosen[:, None])] = np.inf
            for state in range(states):
                children = (bounds + excess[state][:, parents]).ravel()
                kept = np.flatnonzero(children < cutoff)
                if len(kept) > width:
                    kept, complete = kept[np.argpartition(children[kept], width)[:width]], False
                bounds, children[kept] = children[kept], np.inf
                least = min(least, children.min())
                if not len(kept):
                    return _Beam(np.zeros((0, horizon, states), int), least, complete, nodes)
                actions, survivors = np.divmod(kept, len(parents))
                parents, chosen = parents[survivors], chosen[:, survivors]
                chosen[state] = actions
            history.append((parents, chosen))
            incurred = now[np.arange(states)[:, None], chosen, parents].sum(axis=0)
            shortfalls = shortfalls[parents] + incurred
            reach = self._moved(step, reach.take(parents, axis=-1), chosen)
        best = np.argsort(bounds, kind="stable")[:_MAX_POLICIES]
        policies = _traced_back(history, best[bounds[best] < cutoff])
        return _Beam(policies, min(least, bounds.min()), complete, nodes)

    def _moved(
        self,
        step: int,
        reach: Float[np.ndarray, "terms states count"],
        actions: Int[np.ndarray, "states count"],
    ) -> Float[np.ndarray, "terms states count"]:
        """Returns each term's weight on each state, after taking `actions` at this step."""
        terms, states, count = reach.shape
        taken = actions[:, None] == np.arange(self.available.shape[-1])[:, None]
        pairs = self.available[0].size
        kernel = step_of(self.score.kernels, step).reshape(terms, pairs, states)
        return kernel.transpose(0, 2, 1) @ (reach[:, :, None] * taken).reshape(terms, pairs, count)

    def _improved(
        self, policies: Int[np.ndarray, "policies steps states"]
    ) -> tuple[Int[np.ndarray, "policies steps states"], Float[np.ndarray, " policies"]]:
        """Returns the policies after local search, and their shortfalls.

        A sweep runs from the last step to the first, and picks each step's best actions while the
        other steps stay fixed.
        """
        actions, starts = policies.transpose(1, 2, 0).copy(), self.score.starts[..., None]
        for _ in range(_MAX_SWEEPS):
            before, reaches = actions.copy(), [starts.repeat(len(policies), axis=-1)]
            for step in range(len(actions) - 1):
                reaches.append(self._moved(step, reaches[-1], actions[step]))
            later = np.zeros_like(reaches[0])
            for step in reversed(range(len(actions))):
                totals = self._gaps[:, step, ..., None] + self.score.ahead(step, later)
                costs = np.einsum("tsn,tsan->san", reaches[step] + _MIN_REACH, totals)
                actions[step] = (costs + self._barred[step, ..., None]).argmin(axis=1)
                later = np.take_along_axis(totals, actions[None, step, :, None], axis=2)[:, :, 0]
            if np.array_equal(actions, before):
                break
        return actions.transpose(2, 0, 1), (starts * later).sum(axis=(0, 1))


def _traced_back(
    history: list[tuple[Int[np.ndarray, " nodes"], Int[np.ndarray, "states nodes"]]],
    nodes: Int[np.ndarray, " policies"],
) -> Int[np.ndarray, "policies steps states"]:
    """Returns the policies of the last step's `nodes`, from each step's parents and actions."""
    steps = []
    for parents, actions in reversed(history):
        steps.append(actions[:, nodes].T)
        nodes = parents[nodes]
    return np.stack(steps[::-1], axis=1)
