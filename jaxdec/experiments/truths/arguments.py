"""Validating the `truth` of a run."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Int, PyTree

from jaxdec.core import checks
from jaxdec.experiments.arguments import Match, checked_models
from jaxdec.experiments.truths.draws import truth_draws
from jaxdec.experiments.truths.environment import Environment
from jaxdec.learners.base import Learner
from jaxdec.models.arguments import model_number
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.streams.base import Stream

Outsider: TypeAlias = ModelClass | ContinuousClass | Environment | Stream


def checked_truth(
    truth: PyTree, match: Match, seeds: Int[np.ndarray, " seeds"]
) -> tuple[Outsider | None, np.ndarray | None]:
    """Returns None and each seed's model number, or else a truth that the class does not list."""
    models, prior, continuous = match.models, match.prior, match.continuous
    if match.stream is not None:
        if truth is not None and truth is not match.stream:
            raise ValueError("truth is given, but a stream is its own truth. Pass truth=None.")
        match.stream.require_rewards()
        return match.stream, None
    if isinstance(truth, Stream):
        raise ValueError("truth is a stream. Pass it as models instead, with truth=None.")
    if isinstance(truth, Environment):
        if continuous is not None and not continuous.fixed_policies:
            raise ValueError(
                "truth is an Environment, which plays policies by number, but models has no fixed "
                "list of them. Pass an MDP as truth, or play the environment through a jd.Agent."
            )
        return truth, None
    if isinstance(truth, ModelClass):
        return _checked_outsider(truth, models), None
    if isinstance(truth, ContinuousClass):
        _checked_outsider(truth.stand_in(), models)
        return truth, None
    if continuous is not None:
        return continuous if truth is None else continuous.model_at("truth", truth), None
    if truth is None:
        cumulative, draws = np.cumsum(prior), truth_draws(seeds)
        return None, np.searchsorted(cumulative / cumulative[-1], draws, side="right")
    if isinstance(truth, str) or checks.array("truth", truth).ndim == 0:
        return None, np.full(len(seeds), model_number("truth", truth, models))
    if np.shape(truth) != seeds.shape:
        raise ValueError(
            f"truth has shape {np.shape(truth)}, but must be one model number, or one for each of "
            f"the {len(seeds)} seeds. For a truth outside the class, pass a class of one model."
        )
    return None, checks.integers("truth", truth, most=len(models) - 1)


def _checked_outsider(truth: ModelClass, models: ModelClass) -> ModelClass:
    truth = checked_models("truth", truth)
    if len(truth) != 1:
        raise ValueError(f"truth holds {len(truth)} models, but must hold exactly one.")
    own, known = truth.policy_names or (), models.policy_names or ()
    if own != known and set(own) == set(known) and models.policy_list() is None:
        raise ValueError(
            f"truth has the arms {own!s:.100}, but the class has them as {known!s:.100}. Build "
            "both in one order, as with policy_names."
        )
    if reason := models.mismatch(truth):
        raise ValueError(
            f"truth cannot be compared with the class: {reason}. Build it as the class "
            "was built, or write it as a jd.Environment."
        )
    return truth


def aligned_truth(truth: ModelClass, models: ModelClass, learner: Learner) -> ModelClass:
    """An outside truth in the form of `models`, the learner's decision class."""
    truth = learner.goal.decision_class(models.align(truth))
    if truth.shape[1] != models.shape[1]:
        raise ValueError(
            f"truth has {truth.shape[1]} policies, but must have the class's {models.shape[1]}."
        )
    return truth
