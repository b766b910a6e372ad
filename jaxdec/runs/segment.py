"""The compiled part of a run: a segment of one task's rounds, between two visits to the host.

A segment is a loop of steps. A step is a whole round, or one stage of it if the learner has stages.
When a stage ends the round, the task plays it, and its next step begins another. So a vectorised
task never waits for another's solve.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from jaxdec.core.keys import with_keys, without_keys
from jaxdec.core.struct import entry, select
from jaxdec.learners.base import Learner, Stage
from jaxdec.models.streams.base import Context
from jaxdec.results.recorder import Rows
from jaxdec.rounds.round import Setup
from jaxdec.rounds.simulation import Carry, Simulation, Task, finish_round
from jaxdec.rounds.worlds import World

# Why a task has stopped short.
PLAYING, NEEDS_FALLBACK, RULED_OUT, IMPROPER = range(4)


class Slot(NamedTuple):
    """A task in play. `work` is its unfinished round, which is never saved."""

    task: Task
    world: World | None
    carry: Carry
    work: PyTree = None


class Schedule(NamedTuple):
    """Keep every `every`-th round. A segment of no fixed length takes at most `steps`."""

    every: np.int64
    steps: np.int64


class Advance(NamedTuple):
    """A task after some steps. `rows` are in the form that `Recorder.add` takes."""

    carry: Carry
    work: PyTree
    done: Int[Array, ""]
    status: Int[Array, ""]
    rows: Rows


class _Window(NamedTuple):
    """The brackets of the rounds since the last one that is kept."""

    widest: Float[Array, ""]
    converged: Bool[Array, ""]


@dataclass(frozen=True)
class Segment:
    """Takes a task from round `first` towards round `stop`.

    Attributes:
        capacity: The most steps in a segment.
        skip_fallback: Whether to leave out the solver's fallback, and stop where it is needed.
        vectorised: Whether tasks take their steps together, so that one which stops must idle.
        staged: Whether a step is a stage.
        is_fixed: Whether it always takes `capacity` steps. A card returns to the host at each pass
            of a loop whose length it does not know.
    """

    record: tuple[str, ...]
    capacity: int
    skip_fallback: bool
    vectorised: bool
    staged: bool = False
    is_fixed: bool = False

    def __call__(
        self,
        shared: tuple[Simulation, Schedule],
        given: tuple[Slot, Int[Array, ""], Int[Array, ""]],
    ) -> Advance:
        (simulation, (every, steps)), (slot, first, stop) = shared, with_keys(given)
        pairing = simulation.for_task(slot.task, slot.world, self.skip_fallback)
        noises = pairing.world.noises(slot.task.seed, first + 1 + jnp.arange(self.capacity))

        def attempt(now: Advance) -> tuple[Stage, Carry, dict[str, Array]]:
            noise = entry(noises, now.done - first)
            stage = self._stage(pairing.setup, now.carry.learner, noise.shown, now.work)
            acted = stage.decision, stage.state
            carry, fields = finish_round(
                self.record, pairing, now.carry, acted, now.done + 1, noise
            )
            return stage, carry, fields

        def goes_on(now: Advance) -> Bool[Array, ""]:
            return (now.status == PLAYING) & (now.done < stop)

        def step(loop: tuple[Advance, _Window]) -> tuple[Advance, _Window]:
            now, window = loop
            stage, carry, fields = attempt(now)
            # A constant lets XLA update a lone task's state in place.
            ends = stage.over & goes_on(now) if self.vectorised else jnp.bool_(True)
            kept = ends & fields.get("converged", True) if self.skip_fallback else ends
            # Without the barrier, each selection below would compute the bracket again.
            kept, fields = jax.lax.optimization_barrier((kept, fields))
            status = jnp.where(kept & fields["ruled_out"], RULED_OUT, now.status)
            status = jnp.where(kept & fields["improper"], IMPROPER, status)
            status = jnp.where(ends & ~kept, NEEDS_FALLBACK, status)
            row = _row(fields)
            if "converged" in row:
                opens = jax.lax.rem(now.done, every) == 0
                widest = jnp.maximum(row["duality_gap"], jnp.where(opens, 0, window.widest))
                merged = _Window(widest, row["converged"] & (opens | window.converged))
                row |= {"duality_gap": merged.widest, "converged": merged.converged}
                window = select(kept, merged, window)
            # A round that is not kept goes to the spare last row.
            place = jax.lax.div(now.done, every) - jax.lax.div(first, every)
            rows = now.rows.written(jnp.where(kept, place, self.capacity), row)
            after = Advance(
                select(kept, carry, now.carry), stage.work, now.done + kept, status, rows
            )
            return after, window

        now = Advance(slot.carry, slot.work, first, jnp.int32(PLAYING), Rows(np.zeros(0), ()))
        layout = jax.eval_shape(lambda now: _row(attempt(now)[2]), now)
        now = now._replace(rows=Rows.blank(layout, self.capacity + 1))
        loop = now, _Window(jnp.zeros(()), jnp.bool_(True))
        if self.vectorised:
            count = self.capacity if self.is_fixed else steps
            now, _ = jax.lax.fori_loop(0, count, lambda _, loop: step(loop), loop)
        else:
            stop = jnp.minimum(stop, first + steps)
            now, _ = jax.lax.while_loop(lambda loop: goes_on(loop[0]), step, loop)
        # A task that has stopped goes on taking stages, whose work is of no use.
        work = select(goes_on(now), now.work, jax.tree.map(jnp.zeros_like, now.work))
        return without_keys(now._replace(work=work))

    def first_work(self, simulation: Simulation, slot: Slot) -> PyTree:
        """Returns the work after a round's first stage. Only its shapes are of use."""
        slot = with_keys(slot)
        setup = simulation.for_task(slot.task, slot.world, self.skip_fallback).setup
        return self._stage(setup, slot.carry.learner, None, None).work if self.staged else None

    def _stage(self, setup: Setup, state: PyTree, shown: Context | None, work: PyTree) -> Stage:
        if self.staged:
            return _act_in_stages(setup.learner, setup.context, setup.seeing(state, shown), work)
        return Stage(*setup.act(state, shown), work, jnp.bool_(True))


@jax.jit
def _act_in_stages(learner: Learner, context: PyTree, state: PyTree, work: PyTree) -> Stage:
    """Jitted, so that the layout and the loop share one trace."""
    return learner.act_in_stages(context, state, work)


def _row(fields: dict[str, Array]) -> dict[str, Array]:
    row = {name: value for name, value in fields.items() if name not in ("ruled_out", "improper")}
    return row | {"duality_gap": row["upper"] - row["lower"]} if "converged" in row else row
