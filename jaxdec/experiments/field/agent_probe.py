"""Episodes on which an agent's code is known, although its real world is outside JAX."""

import numpy as np

from jaxdec.experiments.field.steps import Fixtures
from jaxdec.experiments.job import Job
from jaxdec.experiments.storage.probe import Probe
from jaxdec.learners.base import Learner
from jaxdec.models.streams.live import LiveStream
from jaxdec.models.streams.tables import RewardTable

# Every load replays them, so they are few.
_ROUNDS = 1024


def agent_probe(
    learner: Learner, models: object, fixtures: Fixtures, code: frozenset[str]
) -> Probe | None:
    """Returns episodes against the agent's own class, or None if it cannot be simulated."""
    if isinstance(models, LiveStream):
        models = _made_up(models)
    job = Job.checked(learner, models, None, _ROUNDS, 1, None, (), 1)
    probe = job.probe(fixtures.models, fixtures.context, code)
    try:
        probe.blank_inputs(probe.lanes[0])
    except NotImplementedError:  # a family that only ever meets an agent needs no `sample`
        return None
    return probe


def _made_up(stream: LiveStream) -> RewardTable:
    """Returns rows on the stream's scale, whose rewards depend on their features."""
    units, rng = stream.units, np.random.default_rng(0)
    scale = units.bulk or units
    scores = rng.normal(size=(_ROUNDS, *units.feature_shape))
    slopes = rng.normal(size=(units.arms, len(units.centre)))
    leads = np.einsum("rad,ad->ra" if units.for_each_arm else "rd,ad->ra", scores, slopes)
    rewards = units.least_reward + units.reward_span * (leads > rng.normal(size=leads.shape))
    offered = rng.random(leads.shape) < np.r_[1, np.full(units.arms - 1, 0.9)]
    return RewardTable(units, scale.centre + scores / scale.factor, False, rewards, offered)
