"""What the batched engine would move on an H100. It needs `jax[cuda13]`, and no card.

These are estimates: the program is compiled for the card and counted, and never run there.
"""

from collections import Counter
from dataclasses import replace
from unittest import mock

import jaxdec as jd
from benchmarks import gpu_plans
from benchmarks.gpu_compiler import Cost, Program
from benchmarks.tables import Table, certified, number
from benchmarks.workloads import ROUNDS, WORKLOADS
from jaxdec.core.batching import Plan
from jaxdec.core.resources import Resources
from jaxdec.runs.engine import POOL_WIDTHS, take
from jaxdec.runs.job import Job
from jaxdec.runs.player import Player
from jaxdec.runs.segment import Segment

GAMMA, WIDTH, FALLBACK_WIDTH, STEPS = 100, 4096, 64, 64
# The CPU plays a pool of narrower calls, with the same steps in a segment.
CPU_WIDTH = 64
# What a round with the fallback is charged: so many passes of each of its loops.
FALLBACK_PASSES = 35
TARGETS = {"small": 0.05, "random": 0.35, "linear": 1.5}
RESOURCES = Resources.checked(vectorise=True)


def segment_text(learner, models, *, fallback: bool = False) -> str:
    """One call of the engine, compiled for the card."""
    with RESOURCES.in_use():
        job = Job.checked(learner, models, None, 1, 1, None, (), 100)
        engine, task = Player(job, RESOURCES).engine, take(job.tasks(), 0)
        width = FALLBACK_WIDTH if fallback else WIDTH
        call = engine.fallback if fallback else engine.usual
        segment, plan = replace(call.segment, capacity=STEPS), replace(call.plan, width=width)
        call = call._replace(segment=segment, plan=plan)
        return gpu_plans.compiled_call(call, engine.usual.slot_layout(task)).as_text()


def steps_for_a_round(learner, models, length: int, seeds: int):
    """Slots times steps for each round played, without and with the fallback; and the runs."""
    spent, apply = Counter(), Plan.apply

    def counting(plan, segment, shared, *tasks):
        if isinstance(segment, Segment):
            steps = segment.capacity if segment.is_fixed else int(shared[1].steps)
            spent[segment.is_fixed] += plan.group_size * steps / (length * seeds)
        return apply(plan, segment, shared, *tasks)

    with (
        mock.patch.object(Plan, "apply", counting),
        mock.patch("jaxdec.core.batching.available_cores", lambda: 1),
        mock.patch("jaxdec.core.batching.MAX_CPU_WIDTH", CPU_WIDTH),
        mock.patch("jaxdec.core.batching.CPU_CALL_BYTES", 2**40),
        mock.patch("jaxdec.runs.planning.CPU_SEGMENT_BYTES", 2**50),
    ):
        runs = jd.run(learner, models, None, length, seeds, vectorise=True, progress=False)
    return spent[True], spent[False], runs


def round_costs(quick: bool) -> Table:
    table = Table(
        f"A certified round of E2D at gamma {GAMMA}, estimated for calls of {WIDTH:,} seeds",
        *("Workload", "Kernels in a step", "Steps for a round", "Of those, with the fallback"),
        *("Kernels for a round", "MB for a seed's round", "Target, MB", "Certified"),
    )
    for name, build in list(WORKLOADS.items())[: 1 if quick else None]:
        learner, models = jd.learners.E2D(GAMMA), build()
        cost = Program(segment_text(learner, models)).cost()
        if cost.open_loops or cost.float_scatter_adds:
            raise SystemExit(f"Error: the segment on {name} has {cost}.")
        length, seeds = (20, CPU_WIDTH) if quick else (ROUNDS, POOL_WIDTHS * CPU_WIDTH)
        steps, fallback_steps, runs = steps_for_a_round(learner, models, length, seeds)
        fallback_cost = (
            Program(segment_text(learner, models, fallback=True)).cost()
            if fallback_steps
            else Cost()
        )
        moved = steps * cost.bytes / (WIDTH * STEPS)
        moved += fallback_steps * FALLBACK_PASSES * fallback_cost.bytes / FALLBACK_WIDTH
        kernels = steps * cost.kernels / STEPS
        kernels += fallback_steps * FALLBACK_PASSES * fallback_cost.kernels * WIDTH / FALLBACK_WIDTH
        table.add(
            *(name, number(cost.kernels / STEPS, ".0f"), number(steps + fallback_steps, ".2f")),
            *(number(fallback_steps, ".2g"), number(kernels, ".0f"), number(moved / 1e6, ".3f")),
            *(number(TARGETS[name], "g"), certified(runs.converged)),
        )
    return table


def every_learner(quick: bool) -> Table:
    learners = {
        "E2D": jd.learners.E2D(GAMMA),
        "E2D, PAC": jd.learners.E2D(GAMMA, goal=jd.goals.PAC()),
        "E2D, mirror descent": jd.learners.E2D(GAMMA, solver="mirror_descent"),
        "AnytimeE2D": jd.learners.AnytimeE2D(),
        "ThompsonSampling": jd.learners.ThompsonSampling(),
        "InformationDirectedSampling": jd.learners.InformationDirectedSampling(),
        "InverseGapWeighting": jd.learners.InverseGapWeighting(),
        "UCB": jd.learners.UCB(),
        "MOPS": jd.learners.MOPS(GAMMA),
        "OMLE": jd.learners.OMLE(),
        "Uniform": jd.learners.Uniform(),
        "DigDEC": jd.learners.DigDEC(1.0),
        "OptimisticE2D": jd.learners.OptimisticE2D(1.0, batch=2),
    }
    columns = ("Kernels", "MB for a seed", "Loops that return to the host", "Float scatter-adds")
    table = Table(
        "A step of each learner on small, with one pass of such loops", "Learner", *columns
    )
    for name, learner in list(learners.items())[4:5] if quick else learners.items():
        cost = Program(segment_text(learner, WORKLOADS["small"]())).cost()
        table.add(
            *(
                name,
                number(cost.kernels / STEPS, ".0f"),
                number(cost.bytes / STEPS / WIDTH / 1e6, ".3f"),
            ),
            *(number(cost.open_loops), number(cost.float_scatter_adds)),
        )
    return table


def recommended(quick: bool) -> Table:
    """Fails if XLA needs more than the plan allows, or a loop returns to the host."""
    table = Table(
        "A segment of each recommended learner, as planned for the card",
        *("Class", "Learner", "Width", "Steps", "Planned, MiB", "XLA, MiB"),
        *("Kernels in a step", "Loops that return to the host"),
    )
    faults = []
    for (title, name), (learner, build) in list(gpu_plans.cases().items())[: 1 if quick else None]:
        with RESOURCES.in_use():
            call, task = gpu_plans.planned_call(learner, build())
            program = gpu_plans.compiled_call(call, call.slot_layout(task))
        used, cost = gpu_plans.used_bytes(program), Program(program.as_text()).cost()
        steps = call.segment.capacity
        table.add(
            *(title, name, number(call.plan.width, ","), number(steps)),
            *(number(size / 2**20, ",.0f") for size in (call.planned_bytes, used)),
            *(number(cost.kernels / steps, ",.0f"), number(cost.open_loops)),
        )
        if used > call.planned_bytes or (cost.open_loops and title not in gpu_plans.MAY_RETURN):
            faults.append(f"{name} on {title}")
    if faults:
        raise SystemExit(f"Error: too much memory, or an open loop: {'; '.join(faults)}.")
    return table


def report(quick: bool) -> list[Table]:
    return [recommended(quick), round_costs(quick), every_learner(quick)]
