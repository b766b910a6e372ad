"""What the commands say of a truth that the learner's class may not hold."""

import math

import numpy as np

import jaxdec as jd
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.coverage import value_standard_error
from jaxdec.models.misfit.base import FALSE_ALARM_RATE
from jaxdec.runs.job import Job

REJECTIONS_NOTE = (
    "The truth was given apart from the class, so each seed tested the class against its data. By "
    f"chance, at most one seed in {1 / FALSE_ALARM_RATE:,.0f} would reject it. If more did, widen "
    "the class. Only what was played is tested, so a class that passes may still be wrong."
)
_SAME_VALUE = 1e-9
_MAX_VALUES = 2**24


def outside_note(job: Job) -> str | None:
    """Returns a sentence if the job's truth is known to lie outside its finite class."""
    if not job.problem.is_finite:
        return None
    if isinstance(job.outside, ContinuousClass):
        return "The truths lie outside the class: each seed draws its own from a continuous one."
    if not isinstance(job.outside, ModelClass) or math.prod(job.models.shape) > _MAX_VALUES:
        return None
    distance = np.abs(job.models.values - job.outside.values).max(axis=1).min()
    if distance <= _SAME_VALUE or value_standard_error(job.models) is not None:
        return None
    return (
        "The truth lies outside the class: every model is wrong about some policy's value by "
        f"{distance * job.models.reward_scale():.3g} or more."
    )


def rejections(runs: "jd.Runs", setting: tuple[int, ...]) -> str:
    """Returns how many seeds rejected the class at one setting of the learner, and when."""
    if runs.misfit_at is None:
        return "not tested"
    rounds = runs.misfit_at[setting]
    rejected = rounds[rounds > 0]
    count = f"{len(rejected):,} of {len(rounds):,}"
    if not len(rejected):
        return count
    if rejected.min() == rejected.max():
        return f"{count}, in round {rejected[0]:,}"
    return f"{count}, in rounds {rejected.min():,} to {rejected.max():,}"
