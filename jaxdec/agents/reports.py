"""Validating what a user tells an agent: contexts, and the results of one round or of many."""

import numbers
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.labels import Labels, NumberName, positions_of
from jaxdec.core.shapes import method_name
from jaxdec.core.warnings import warn
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import (
    Context,
    Stream,
    checked_available,
    checked_on_offer,
    column_names,
)
from jaxdec.rounds import shape_checks
from jaxdec.rounds.deployment import Played

# Features and rewards are at most so many units from the usual, so that no square overflows.
_FARTHEST = 1e100


def checked_context(
    stream: Stream | None, context: ArrayLike | None, available: ArrayLike | None
) -> Context | None:
    """Returns one context, or several along a first axis, or None if there is no stream."""
    if stream is None:
        if context is not None or available is not None:
            raise ValueError(
                "context or available is given, but models has no contexts. Leave both out, or "
                "pass a stream such as jd.models.live_stream(examples, arms)."
            )
        return None
    if context is None:
        raise ValueError("context is missing. On a stream, pass the round's features as context.")
    units, labels = stream.units, Labels(arms=stream.policy_names)
    context = labels.aligned("context", context, "arms, d" if units.for_each_arm else "rounds, d")
    available = labels.aligned("available", available, "rounds, arms")
    features = checks.numbers("context", context)
    shape, known, given = units.feature_shape, stream.feature_names, column_names(context)
    if known and given and known != given:
        if sorted(known) != sorted(given) or len(set(known)) < len(known):
            raise ValueError(
                f"context has the columns {given!s:.200}, but the stream's are {known!s:.200}. "
                "Pass those, or an array in their order."
            )
        features = features[..., [given.index(name) for name in known]]
    if shape not in (features.shape, features.shape[1:]):
        raise ValueError(
            f"context has shape {features.shape}, but this stream's contexts have shape {shape}. "
            "Pass one of those, or several along a first axis."
        )
    offered = checked_available(available, (*features.shape[: -len(shape)], units.arms))
    features = checked_on_offer("context", features, offered) if units.for_each_arm else features
    checks.finite("context", features)
    is_near = abs(features - units.centre) <= _FARTHEST / units.factor
    checks.entries("context", features, is_near, "is far outside the stream's features")
    return Context(features, offered)


def by_round(**arguments: PyTree) -> list[PyTree]:
    """Returns the arguments of `observe`, with the rounds of those from pandas in one order."""
    if np.ndim(arguments["policy"]) != 1:
        return list(arguments.values())
    labels, lined_up = Labels(), []
    for name, value in arguments.items():
        is_table = name in ("context", "available")
        layout = f"rounds, {name}" if is_table or getattr(value, "ndim", 1) == 2 else "rounds"
        lined_up.append(labels.aligned(name, value, layout))
    return lined_up


def context_count(shown: Context | None) -> int | None:
    """Returns how many contexts there are, if they have an axis for that."""
    return None if shown is None or shown.available.ndim == 1 else len(shown.available)


def checked_feedback(
    models: ModelClass, policy: int, observation: PyTree, reward: object
) -> Feedback:
    feedback = shape_checks.checked_feedback(
        method_name(models, "checked_feedback"),
        models.checked_feedback(policy, observation, reward),
    )
    if feedback.observation is None and not _may_mean(observation, policy):
        warn(
            f"observation is {observation!r:.60}, but this class has no observations. The "
            f"reward is credited to policy {policy}. To name the policy that was played, call "
            "observe(reward=r, policy=number).",
            UserWarning,
        )
    return feedback


def checked_log(
    models: ModelClass,
    policies: Int[np.ndarray, " rounds"],
    observation: PyTree,
    reward: object,
    shown: Context | None,
) -> Played:
    """Returns the rounds with a first axis on every array. One context serves them all."""
    count, feedbacks = len(policies), []
    if context_count(shown) not in (None, count):
        raise ValueError(f"context holds {context_count(shown)} contexts, but policy has {count}.")
    rows = zip(
        _rows("observation", observation, count), _rows("reward", reward, count), strict=True
    )
    for index, (policy, row) in enumerate(zip(policies.tolist(), rows, strict=True)):
        try:
            feedbacks.append(checked_feedback(models, policy, *row))
        except ValueError as error:
            raise ValueError(f"In entry {index} of the batch: {error}") from None
    if context_count(shown) is None:
        shown = jax.tree.map(lambda part: np.broadcast_to(part, (count, *part.shape)), shown)
    return Played(policies, jax.tree.map(lambda *parts: np.array(parts), *feedbacks), shown)


def checked_policies(
    models: ModelClass, policy: object, last: int, drawn: Int[np.ndarray, "*count"] | None
) -> Int[np.ndarray, "*rounds"]:
    """Returns the numbers of the policies that were played, which may be given by name.

    `drawn` is what `act` last returned, which is sure to be numbers and not names.
    """
    if (names := models.policy_names) is not None:
        if (positions := positions_of("policy", policy, names)) is not None:
            policy = positions
        elif drawn is None or not np.array_equal(np.asarray(policy, object), drawn):
            _refuse_numbers_that_are_names(names, checks.array("policy", policy))
    policies = checks.integers("policy", policy, most=last)
    if policies.ndim > 1:
        raise ValueError(f"policy has shape {policies.shape}, but must be one number or a list.")
    return policies


def _refuse_numbers_that_are_names(names: tuple[str, ...], given: np.ndarray) -> None:
    doubtful = set(given[given < len(names)].tolist())
    for position, name in enumerate(names):
        if isinstance(name, NumberName) and float(name) in doubtful and float(name) != position:
            raise ValueError(
                f"policy has {name}, which could be the arm labelled {name} or the arm at position "
                f"{name}, counted from 0. Pass the labels as strings. For an arm that act "
                "returned, that is agent.models.policy_names[arm]."
            )


def require_fitting(stream: Stream | None, played: Played) -> None:
    """Refuses an arm that was not on offer, or a reward that would ruin the oracle."""
    if stream is None or played.shown is None:
        return
    policies, rewards = np.asarray(played.policy), np.asarray(played.feedback.reward)
    offered = np.take_along_axis(np.asarray(played.shown.available), policies[..., None], -1)
    checks.entries("policy", policies, offered[..., 0], "must be an arm that was on offer")
    is_near = abs(rewards - stream.units.least_reward) <= _FARTHEST * stream.units.reward_span
    checks.entries("reward", rewards, is_near, "is far outside the stream's range of rewards")


def _rows(name: str, values: PyTree, count: int) -> Iterator[PyTree]:
    """Yields each round's part. A tuple of arrays holds the parts of all rounds, field by field."""
    if values is None:
        return iter([None] * count)
    if name == "observation" and isinstance(values, tuple) and all(map(np.iterable, values)):
        return zip(*(_rows(name, part, count) for part in values), strict=True)
    values = np.asarray(values) if hasattr(values, "__array__") else values
    if not np.iterable(values) or len(values := list(values)) != count:
        raise ValueError(
            f"policy has {count} entries, so {name} must have one for each, but it is "
            f"{values!r:.60}."
        )
    return iter(values)


def _may_mean(observation: object, policy: int) -> bool:
    """Whether an observation that the class has no use for is absent, or names the policy."""
    is_number = isinstance(observation, numbers.Real | np.ndarray | jax.Array)
    return observation is None or (
        is_number and np.asarray(observation).ravel().tolist() == [policy]
    )
