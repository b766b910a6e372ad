"""Whether a job's tasks are played in turn or vectorised, and how wide and long its calls are."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core.batching import Footprint, Plan, extend_if_fits, task_layout, tree_bytes
from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.keys import without_keys
from jaxdec.core.resources import Resources
from jaxdec.learners.base import Learner
from jaxdec.models.streams.base import Stream
from jaxdec.rounds.round import Setup
from jaxdec.rounds.simulation import Simulation, Task, begin
from jaxdec.rounds.worlds import Noise, World
from jaxdec.runs.engine import POOL_WIDTHS, Call, Engine
from jaxdec.runs.segment import Segment

_LONGEST_SEGMENT = 512
# An oracle's state is large beside its rounds' work, so it should return to the host less often.
_LONGEST_ON_A_STREAM = 2048
# The most that a segment's records and random draws take. The draws are all made ahead.
_MAX_ROUNDS_BYTES = 2**29
_FIELDS_PER_ROW = 12
_COPIES_PER_ROW, _COPIES_PER_DRAW = 2, 5
# A segment of the batched engine has so many steps, or fewer if each would move many bytes.
_MAX_FIXED_STEPS = 64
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

    size, policies = setup.models.shape
    row = 8 * (_FIELDS_PER_ROW + policies * ("p" in record) + size * ("posterior" in record))

    def call(longest: Call, held: Footprint, noise: int) -> Call:
        """Returns the call with its segment cut short, until its rounds fit the memory left."""
        plan = longest.plan
        fixed, drawing = held.shared + plan.width * held.task, plan.width if plan.vectorised else 1
        each = _COPIES_PER_ROW * plan.width * row + _COPIES_PER_DRAW * drawing * noise
        room = min(_MAX_ROUNDS_BYTES, (resources.memory - fixed) / (2 * plan.threads))
        capacity = int(np.clip(room // each, 1, longest.segment.capacity))
        segment = replace(longest.segment, capacity=capacity)
        return longest._replace(segment=segment, planned_bytes=fixed + capacity * each)

    def in_fast_form() -> Simulation:
        arguments = learner, plan.vectorised, setup.context
        context = extend_if_fits(_arranged, arguments, footprint, resources)
        return plain._replace(setup=setup.replace(context=context))

    narrow, in_plain_form = replace(plan, width=min(plan.width, _MAX_FALLBACK_TASKS)), footprint

    def engine(segment: Segment, simulation: Simulation, plan: Plan, held: Footprint) -> Engine:
        noise = _noise_bytes(simulation, task)
        usual = call(Call(segment, simulation, plan), held, noise)
        whole_rounds = replace(usual.segment, skip_fallback=False, staged=False, is_fixed=False)
        return Engine(usual, call(Call(whole_rounds, plain, narrow), in_plain_form, noise))

    longest = _LONGEST_SEGMENT if stream is None else _LONGEST_ON_A_STREAM
    segment = Segment(record, longest, quick is not None, plan.vectorised)
    if not plan.vectorised:
        return engine(segment, in_fast_form() if quick else plain, plan, footprint)
    if resources.on_cpu and not resources.vectorise:
        # A tiny class on an old JAX is vectorised to save kernels, of which stages take more.
        return engine(segment, plain, plan, footprint)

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
    moved = CPU_SEGMENT_BYTES if wide.on_cpu else GPU_SEGMENT_BYTES
    steps = int(np.clip(moved // (wide.width * working), 1, _MAX_FIXED_STEPS))
    segment = replace(segment, capacity=steps, is_fixed=True)
    return engine(segment, shared, wide, footprint)


def _noise_bytes(simulation: Simulation, task: Task) -> int:
    """Returns the size of one round's random draws."""
    own, _ = task_layout(begin, simulation, task)
    world = simulation.world if own is None else own
    return tree_bytes(task_layout(_one_rounds_noise, world, task.seed))


def _one_rounds_noise(world: World, seed: Array) -> Noise:
    return without_keys(world.noises(seed, jnp.ones(1, int)))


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
