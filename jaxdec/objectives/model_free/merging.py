"""A short summary of a long episode, for the posterior term of Dig-DEC.

After each step, histories are merged if they end in one state and rank the models almost alike. So
the summary is the last node of a small automaton that reads the episode, and its law under every
model is exact. Tal and Vardy, "How to Construct Polar Codes", shrink a channel in a similar way.

A summary carries no more information than its episode. By the chain rule, it carries less by at
most the sum over the steps of what the merged histories would still have told of the model.
"""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.records import Feedback

NODES = 256
"""How many nodes a step may have, beyond one for each state."""

# A branch is taken on no reward, on a reward, or on either if the reward tells no models apart.
_UNPAID, _PAID, _EITHER = range(3)
_MAX_PASSES = 40
# Laws whose affinity is this close to one differ only by rounding.
_SAME = 1e-14


class _Branches(NamedTuple):
    """One step of the automaton. An event is a number for an action, a reward and a next state."""

    parents: Int[Tensor, "*steps branches"]
    events: Int[Tensor, "*steps branches"]
    children: Int[Tensor, "*steps branches"]


class MergedEpisodes(Struct):
    """Each listed policy's automaton. Its first step reads only the first state.

    Attributes:
        laws: The chance of each summary, padded with zeros.
        losses: Their mean under any weights on the models bounds the information lost, in nats.
        roundings: How many roundings an entry of `laws` may have been through.
    """

    branches: _Branches
    laws: Float[Tensor, "models policies summaries"]
    losses: Float[Tensor, "models policies"]
    states: int = field(metadata=STATIC)
    roundings: int = field(metadata=STATIC)

    @classmethod
    def of(cls, models: TabularMDP, nodes: int = NODES) -> "MergedEpisodes":
        """Builds the automata, outside JAX."""
        (size, count), (horizon, states, _) = models.shape, models.layout
        policies, most = np.asarray(models.policies), nodes + states
        moves = (np.asarray(models.transitions) > 0).any(axis=0).sum(axis=-1).max()
        widest = 2.0 * most * moves * (policies > 0).sum(axis=-1).max()
        checks.memory(
            f"Merging the episodes of {count:,} policies",
            widest * (24 * count * horizon + 48 * size + 16 * most) + 16 * size * count * most,
            "Use fewer models or policies, or divergence='kl_only'.",
        )
        steps, laws, losses = zip(
            *(_automaton(models, each, most) for each in policies), strict=True
        )
        every = [np.array(step, np.int32) for of_policy in steps for step in of_policy]
        table = np.moveaxis(_stacked(every, -1), 1, 0).reshape(3, count, horizon + 1, -1)
        roundings = (horizon + 1) * (table.shape[-1] + 8)
        # Each step's loss is a mean of logarithms of four such chances, and of at most about 750.
        slack = (4 * roundings + 750 * table.shape[-1]) * (horizon + 1) * np.finfo(float).eps
        chances = _stacked([law.T for law in laws], 0).swapaxes(0, 1)
        return cls(_Branches(*table), chances, np.stack(losses, 1) + slack, states, roundings)

    def log_likelihoods(
        self, policy: Int[Array, ""], feedback: Feedback
    ) -> Float[Array, " models"]:
        """Returns those of the episode's summary.

        A reward between 0 and 1 counts as a coin with that mean, and the result is then a mean.
        """
        (states, actions), laws = feedback.observation, jnp.asarray(self.laws)[:, policy]
        rewards = feedback.reward if jnp.size(feedback.reward) else jnp.zeros(len(states))
        branches = _Branches(*(jnp.asarray(table)[policy] for table in self.branches))

        def read(weights: Array, step: tuple[_Branches, Array, Array, Array]) -> tuple[Array, None]:
            (parents, events, children), action, reward, state = step
            kinds = _event(action, jnp.arange(3), state, self.states)
            shares = (events[:, None] == kinds) @ jnp.stack([1 - reward, reward, 1])
            return jnp.zeros_like(weights).at[children].add(weights[parents] * shares), None

        steps = (
            branches,
            jnp.pad(actions, (1, 0)),
            jnp.pad(rewards, (1, 0)),
            jnp.pad(states, (0, 1)),
        )
        root = jnp.zeros(max(branches.parents.shape[1], laws.shape[1])).at[0].set(1)
        weights = jax.lax.scan(read, root, steps)[0][: laws.shape[1]]
        logs = jnp.where(weights > 0, weights * jnp.log(laws), 0).sum(axis=1)
        # Weight is lost on a step that no model allows.
        return jnp.where(weights.sum() > 1 - checks.SUM_TOLERANCE, logs, -jnp.inf)


def _event(action: Tensor | int, kind: Tensor | int, state: Tensor, states: int) -> Tensor:
    return (3 * action + kind) * states + state


def _automaton(
    models: TabularMDP, policy: Float[np.ndarray, "steps states actions"], most: int
) -> tuple[list[_Branches], Float[np.ndarray, "summaries models"], Float[np.ndarray, " models"]]:
    """Returns one policy's branches at each step, its summaries' laws, and its losses."""
    transitions, initial = np.asarray(models.transitions), np.asarray(models.initial)
    (size, states), losses = initial.shape, np.zeros(len(initial))
    rewards = np.zeros((size, 1, *policy.shape[1:])) if models.rewards is None else models.rewards
    (places,) = np.nonzero(initial.any(axis=0))
    laws, nodes = initial.T[places], np.arange(len(places))
    steps = [_Branches(0 * nodes, _event(0, _EITHER, places, states), nodes)]
    for step, choices in enumerate(policy):
        means = np.moveaxis(step_of(np.asarray(rewards), step), 0, -1)
        differs = np.ptp(means, axis=-1, keepdims=True) > 0
        paying = np.stack([differs * (1 - means), differs * means, ~differs + 0 * means], axis=2)
        moving = np.moveaxis(step_of(transitions, step), 0, -1)
        moving = moving if step + 1 < len(policy) else np.ones((*choices.shape, 1, size))
        parents, actions, kinds = np.nonzero((choices[..., None] * paying.any(axis=-1))[places])
        taken, following = np.nonzero(moving.max(axis=-1)[places[parents], actions])
        parents, actions, kinds = parents[taken], actions[taken], kinds[taken]
        row = places[parents], actions
        laws = laws[parents] * choices[row][:, None] * paying[*row, kinds] * moving[*row, following]
        kept, events = laws.any(axis=1), _event(actions, kinds, following, states)
        laws, following = laws[kept], following[kept]
        children = _clusters(laws, following, most)
        steps.append(_Branches(parents[kept], events[kept], children))
        merged, places = _merged(laws, following, children)
        losses += _losses(laws, merged[children])
        laws = merged
    return steps, laws, losses


def _clusters(
    laws: Float[np.ndarray, "histories models"], places: Int[np.ndarray, " histories"], most: int
) -> Int[np.ndarray, " histories"]:
    """Numbers the histories by k-means in Hellinger distance, splitting the loosest clusters."""
    masses = laws.sum(axis=1)
    roots, labels = np.sqrt(laws / masses[:, None]), np.unique(places, return_inverse=True)[1]
    for _ in range(_MAX_PASSES):
        merged, homes = _merged(laws, places, labels)
        affinities = roots @ np.sqrt(merged / merged.sum(axis=1, keepdims=True)).T
        affinities[places[:, None] != homes] = -1
        labels = np.unique(affinities.argmax(axis=1), return_inverse=True)[1]
        distances, count = 1 - affinities.max(axis=1), labels.max() + 1
        misfits = masses * distances * (distances > _SAME)
        by_cluster = np.bincount(labels, misfits)
        splits = min(most - count, count // 2 + 1, np.count_nonzero(by_cluster))
        if not splits:
            break
        order = np.lexsort((-misfits, labels))
        farthest = order[np.searchsorted(labels[order], np.argsort(-by_cluster)[:splits])]
        labels[farthest] = count + np.arange(splits)
        labels = np.unique(labels, return_inverse=True)[1]
    return labels


def _merged(
    laws: Float[np.ndarray, "histories models"],
    places: Int[np.ndarray, " histories"],
    labels: Int[np.ndarray, " histories"],
) -> tuple[Float[np.ndarray, "clusters models"], Int[np.ndarray, " clusters"]]:
    """Returns each cluster's chance under each model, and its state."""
    order = np.argsort(labels, kind="stable")
    firsts = np.searchsorted(labels[order], np.arange(labels.max() + 1))
    return np.add.reduceat(laws[order], firsts), places[order[firsts]]


def _losses(
    laws: Float[np.ndarray, "histories models"], merged: Float[np.ndarray, "histories models"]
) -> Float[np.ndarray, " models"]:
    """Returns the mean KL, given a cluster, from each model's law of the history to the pooled."""
    pooled = np.log(laws.sum(axis=1, keepdims=True)) - np.log(merged.sum(axis=1, keepdims=True))
    own = np.log(np.divide(laws, merged, out=np.ones_like(laws), where=laws > 0))
    return (laws * (own - pooled)).sum(axis=0).clip(0)


def _stacked(tables: list[np.ndarray], filling: int) -> np.ndarray:
    """Stacks tables of two axes, after padding the last to one length."""
    widest = max(table.shape[1] for table in tables)
    gaps = [((0, 0), (0, widest - table.shape[1])) for table in tables]
    return np.stack(
        [np.pad(t, g, constant_values=filling) for t, g in zip(tables, gaps, strict=True)]
    )
