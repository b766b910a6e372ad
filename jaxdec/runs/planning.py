"""Whether a job's tasks are played in turn or vectorised, and how wide and long its calls are."""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxdec.core.batching import Footprint, Plan, extend_if_fits, task_layout, tree_bytes
from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.resources import Resources
from jaxdec.learners.base import Learner
from jaxdec.models.streams.base import Stream
from jaxdec.rounds.round import Setup
from jaxdec.rounds.simulation import Simulation, Task, begin
from jaxdec.runs.engine import POOL_WIDTHS, Call, Engine
from jaxdec.runs.segment import Segment

_LONGEST_SEGMENT = 512
# An oracle's state is large beside its rounds' work, so it should return to the host less often.
_LONGEST_ON_A_STREAM = 2048
_NUMBERS_PER_SEGMENT = 2**23
# A segment of stages has so many steps, or fewer if each would move many bytes.
_MAX_STAGES = 64
CPU_SEGMENT_BYTES, GPU_SEGMENT_BYTES = 2**29, 2**37
_MAX_FALLBACK_TASKS = 64
# With shared tables, a step holds about so many copies of a task's state.
_COPIES_PER_STEP = 6


def plan_engine(
    plain: Simulation,
    task: Task,
    record: tuple[str, ...],
    footprint: Footprint,
    resources: Resources,
    stream: Stream | None,
) -> Engine:
    """Returns the engine for a job. `task` is any of its tasks, and `footprint` is `plain`'s."""
    setup, learner = plain.setup, plain.setup.learner
    checking = tree_bytes((jax.eval_shape(Setup.first_misfit, setup), setup.first_tally()))
    testing = (_COPIES_PER_STEP + POOL_WIDTHS) * checking
    if setup.deployment.waits:
        backlog = tree_bytes(task_layout(begin, plain, task)[1].backlog)
        footprint = footprint._replace(task=footprint.task + _COPIES_PER_STEP * backlog)
    plan, quick = _plan(resources, footprint, testing), learner.without_fallback()

    def capacity(plan: Plan) -> int:
        size, policies = setup.models.shape
        row = 8 + policies * ("p" in record) + size * ("posterior" in record)
        if stream is not None:  # its rounds are drawn ahead
            row += math.prod(stream.units.feature_shape) + 3 * policies
        longest = _LONGEST_SEGMENT if stream is None else _LONGEST_ON_A_STREAM
        return int(np.clip(_NUMBERS_PER_SEGMENT // (plan.width * row), 1, longest))

    def in_fast_form() -> Simulation:
        arguments = learner, plan.vectorised, setup.context
        context = extend_if_fits(_arranged, arguments, footprint, resources)
        return plain._replace(setup=setup.replace(context=context))

    narrow = replace(plan, width=min(plan.width, _MAX_FALLBACK_TASKS))

    def engine(usual: Call) -> Engine:
        whole_rounds = replace(usual.segment, skip_fallback=False, staged=False)
        return Engine(usual, Call(whole_rounds, plain, narrow))

    segment = Segment(record, capacity(plan), quick is not None, plan.vectorised)
    if not plan.vectorised:
        return engine(Call(segment, in_fast_form() if quick else plain, plan))
    if resources.on_cpu and not resources.vectorise:
        # A tiny class on an old JAX is vectorised to save kernels, of which stages take more.
        return engine(Call(segment, plain, plan))

    shared = in_fast_form()
    staged = (quick or learner).has_stages(shared.setup.context)
    # Shared tables round more. A round that this leaves uncertified needs the plain ones.
    shared = shared if staged or quick else plain
    retries = quick is not None or (staged and learner.stages_can_stall())
    segment = replace(segment, staged=staged, skip_fallback=retries)
    slot = Call(segment, shared, plan).slot_layout(task)
    state = tree_bytes(slot) - checking
    extra = tree_bytes(shared.setup.context) - tree_bytes(setup.context)
    # A staged task that reads shared tables builds none, so only its state takes memory.
    working = _COPIES_PER_STEP * state if extra and staged else footprint.task
    footprint = Footprint(footprint.shared + extra, working + POOL_WIDTHS * state)
    wide = _plan(resources, footprint, testing)
    steps = capacity(wide)
    if staged:
        affordable = (CPU_SEGMENT_BYTES if wide.on_cpu else GPU_SEGMENT_BYTES) // (
            wide.width * working
        )
        steps = int(np.clip(affordable, 1, min(steps, _MAX_STAGES)))
    return engine(Call(replace(segment, capacity=steps), shared, wide))


def _plan(resources: Resources, footprint: Footprint, testing: int) -> Plan:
    """Returns the plan of a run with no misfit test or tally, unless memory is too short for them.

    Another width would round the learner's sums in another way.
    """
    if not testing:
        return Plan.choose(resources, footprint, warm=True)
    room = (resources.memory - footprint.shared) * footprint.task / (footprint.task + testing)
    plan = Plan.choose(replace(resources, budget=footprint.shared + room), footprint, warm=True)
    return replace(plan, resources=resources)


@partial(ForwardingJit, static_argnums=(1,))
def _arranged(learner: Learner, vectorised: bool, context: object) -> object:
    return learner.in_fast_form(context, vectorised)
