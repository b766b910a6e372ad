"""Recognising the user's code by what it computes in a few episodes.

The first time, the episodes are played for real, and their inputs are kept. Later they are replayed
from those inputs, so one round that rounds differently cannot send the rest another way. Stored
experiments hold the outputs, so what they mean must never change.
"""

import math
import time
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from jaxdec.core.arithmetic import draw_index
from jaxdec.core.keys import with_keys, without_keys
from jaxdec.core.struct import STATIC, Struct, select
from jaxdec.estimators.base import log_likelihoods
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context
from jaxdec.rounds.deployment import like
from jaxdec.rounds.round import strongly_typed
from jaxdec.rounds.simulation import Simulation, Task, begin
from jaxdec.rounds.worlds import Changing, OneModel, World
from jaxdec.storage.contents import in_library
from jaxdec.storage.files import prefixed, under

Record: TypeAlias = dict[str, np.ndarray]
"""For each episode, as in "0.outputs": its inputs, its outputs, and how far those may be off."""

Outputs: TypeAlias = Float[np.ndarray, "rounds arguments 3"]
"""Each is two weighted sums of some numbers, and the size by which their rounding is judged."""

# The first episode lasts as long as the runs do, unless it takes more time or room than this.
_MAX_SECONDS = 2.0
_MAX_BYTES = 2**22
# The others get this share of both.
_LATER_SHARE = 1 / 16
_MIN_ROUNDS = 4
# Outputs may move by this share of their size, as float32 does from one device to another.
_TOLERANCE = 4e-6
# They may also move so many times as far as they do when the numbers behind them are shaken.
_SAFETY = 100
# To shake numbers is to move each by up to this many roundings of its type, as a device might.
_SHAKE = 64
# Each of these picks one pattern of such moves. Zero moves nothing.
_SHAKES = (1, 2)
# The most rounds that one call of the compiled program plays.
_CHUNK = 256
# A round's outputs are those of these arguments, in this order.
_ARGUMENTS = ("models", "truth", "learner")
# No two of its multiples point in nearly the same direction.
_GOLDEN_ANGLE = 2.399963229728653


class _Inputs(NamedTuple):
    """What one round gives the user's code. A part that none of it reads is None."""

    policy: Int[Array, ""]
    noise: PyTree
    feedback: Feedback | None
    shown: Context | None


class _Episode(NamedTuple):
    world: World | None
    learner: PyTree
    environment: PyTree


class _Rehearsal(Struct):
    """One task's episode, with the fields of its `Probe`.

    Attributes:
        is_steered: Whether a built-in learner chooses the policies, which are otherwise uniform.
    """

    simulation: Simulation
    task: Task
    code: frozenset[str] = field(metadata=STATIC)
    is_finite: bool = field(metadata=STATIC)
    is_steered: bool = field(default=False, metadata=STATIC)

    @jax.jit
    def begin(self, shake: Int[Array, ""]) -> tuple[_Episode, Float[Array, "arguments 3"]]:
        """Returns an episode before its first round, and the outputs that no round changes."""
        code, simulation, task = self.code, self.simulation, self.task
        if "models" in code or "truth" in code:
            shared = simulation.setup.models, simulation.world, simulation.truths
            models, world, truths = _shaken(shared, shake)
            setup = simulation.setup.replace(models=models)
            simulation = simulation._replace(setup=setup, world=world, truths=truths)
        own, carry = with_keys(begin(simulation, task))
        setup, values = simulation.for_task(task, own).setup, None
        scores: list[PyTree] = []
        if isinstance(own, OneModel):
            learner = setup.learner
            output = jnp.arange(1.0, carry.output.size + 1).reshape(carry.output.shape)
            scores.append(learner.goal.suboptimality(own.table, output / output.sum(-1)[..., None]))
            if self.is_finite:
                error = learner.estimation_error(setup.context, carry.learner, own.for_errors)
                scores.append(error)
                if not setup.models.structure().missing_values:
                    values = setup.models.policy_values()
        owner = next(name for name in _ARGUMENTS if name in code)
        outputs = {"models": [values], "truth": [], "learner": []}
        outputs["learner" if "learner" in code else owner] += scores
        return _Episode(own, carry.learner, carry.environment), _summaries(code, outputs)

    @jax.jit
    def play(
        self,
        episode: _Episode,
        given: _Inputs,
        span: tuple[Int[Array, ""], Int[Array, ""]],
        is_replay: Bool[Array, ""],
        shake: Int[Array, ""],
    ) -> tuple[_Episode, _Inputs, Float[Array, "chunk arguments 3"]]:
        """Plays `span`, a first round and a count. `given` has a row for each round of a chunk."""
        first, count = span

        def step(
            row: Array, loop: tuple[_Episode, _Inputs, Array]
        ) -> tuple[_Episode, _Inputs, Array]:
            before, inputs, outputs = loop
            stored = jax.tree.map(lambda column: column[row], inputs)
            after, used, found = self.play_round(before, first + row, shake, stored, is_replay)
            inputs = jax.tree.map(lambda column, entry: column.at[row].set(entry), inputs, used)
            return like(before, after), inputs, outputs.at[row].set(found)

        return jax.lax.fori_loop(
            0, count, step, (episode, given, jnp.zeros((_CHUNK, len(_ARGUMENTS), 3)))
        )

    def play_round(
        self,
        episode: _Episode,
        number: Int[Array, ""],
        shake: Int[Array, ""],
        stored: _Inputs | None = None,
        is_replay: Bool[Array, ""] | bool = False,
    ) -> tuple[_Episode, _Inputs, Float[Array, "arguments 3"]]:
        """Returns the episode after one round, the inputs that the round used, and its outputs."""

        def used(name: str, fresh: PyTree) -> PyTree:
            kept = None if stored is None else getattr(stored, name)
            plain = without_keys(strongly_typed(fresh))
            return fresh if kept is None else with_keys(select(is_replay, kept, plain))

        code, task = self.code, self.task
        pairing = self.simulation.for_task(task, episode.world)
        setup, learner = pairing.setup, pairing.setup.learner
        noise = pairing.noise(task.seed, number)
        state, world = _shaken((episode.learner, episode.environment), shake * number)
        outputs: dict[str, list[PyTree]] = {name: [] for name in _ARGUMENTS}
        shown = used("shown", noise.shown)

        p = jnp.ones(setup.models.shape[1]) / setup.models.shape[1]
        decision, learns = Decision(p, p), "learner" in code or self.is_steered
        if learns:
            decision, state = setup.act(state, shown)
            outputs["learner"].append(_settled_part(learner, decision))
        policy = used("policy", draw_index(jnp.asarray(decision.p), noise.uniform))
        environment = pairing.world.environment(noise, decision)

        has_own_world = "models" in code or "truth" in code
        randomness = used("noise", noise.environment) if has_own_world else noise.environment
        values = environment.values(world)
        world, feedback = environment.step(world, policy, randomness)
        outputs["truth" if "truth" in code else "models"] += [values, feedback, noise.offer]
        feedback = used("feedback", feedback)
        if "models" in code and self.is_finite:
            outputs["models"].append(log_likelihoods(setup.models, policy, feedback))
        if learns:
            state = learner.update(setup.context, state, policy, feedback)
            outputs["learner"].append(learner.posterior(state))

        kept = _Inputs(
            policy,
            randomness if has_own_world else None,
            feedback,
            shown if "learner" in code else None,
        )
        after = _Episode(episode.world, state, world)
        return after, without_keys(strongly_typed(kept)), _summaries(code, outputs)


_play_round = jax.jit(_Rehearsal.play_round)


@dataclass(frozen=True, eq=False)
class Probe:
    """An experiment, ready to be rehearsed. Use it in float64.

    Attributes:
        code: The names of the arguments that hold code of the user's.
        tasks: The seed, truth and parameters of each episode.
        rounds: The most rounds of an episode.
    """

    code: frozenset[str]
    simulation: Simulation
    is_finite: bool
    tasks: list[Task]
    rounds: int

    def record(self) -> Record:
        """Plays the episodes, and returns what to store."""
        record: Record = {}
        for number, task in enumerate(self.tasks):
            # An environment may react to the learner's habits, or only to what it never tries.
            may_react = isinstance(self.simulation.world, Changing)
            is_steered = may_react and number != 1 and "learner" not in self.code
            inputs, outputs = self._played(task, is_steered, _LATER_SHARE if number else 1)
            moves = [_apart(outputs, self._replayed(task, inputs, shake)) for shake in _SHAKES]
            tolerances = _TOLERANCE * outputs[..., 2] + _SAFETY * np.max(moves, axis=0)
            entries = {f"inputs.{index}": column for index, column in enumerate(inputs)}
            entries |= {"outputs": outputs[..., :2], "tolerances": tolerances}
            record |= prefixed(f"{number}.", entries)
        return record

    def changed_argument(self, record: Record) -> str | None:
        """Returns the first argument whose code gives other outputs than `record` has, if any."""
        for number, task in enumerate(self.tasks):
            if not (stored := under(f"{number}.", record)):
                return min(self.code)
            inputs = list(under("inputs.", stored).values())
            wanted = [
                (leaf.shape[1:], leaf.dtype) for leaf in jax.tree.leaves(self.blank_inputs(task))
            ]
            if [(column.shape[1:], column.dtype) for column in inputs] != wanted:
                return min(self.code - {"learner"} or self.code)
            apart = _apart(stored["outputs"], self._replayed(task, inputs, 0))
            if (differs := (apart > stored["tolerances"]).any(axis=0)).any():
                return _ARGUMENTS[differs.argmax()]
        return None

    def blank_inputs(self, task: Task) -> _Inputs:
        """Returns room for the inputs of a chunk of rounds."""
        rehearsal = self._rehearsal(task)
        episode, _ = _Rehearsal.begin.eval_shape(rehearsal, 0)
        _, layout, _ = _play_round.eval_shape(rehearsal, episode, 1, 0)
        return jax.tree.map(lambda leaf: np.zeros((_CHUNK, *leaf.shape), leaf.dtype), layout)

    def _rehearsal(self, task: Task, is_steered: bool = False) -> _Rehearsal:
        return _Rehearsal(self.simulation, task, self.code, self.is_finite, is_steered)

    def _played(
        self, task: Task, is_steered: bool, share: float
    ) -> tuple[list[np.ndarray], Outputs]:
        episode, first = self._rehearsal(task).begin(0)
        rehearsal = self._rehearsal(task, is_steered)
        blank, inputs, outputs = self.blank_inputs(task), [], [np.asarray(first)[None]]
        size = sum(column[0].nbytes for column in jax.tree.leaves(blank)) + first.nbytes
        most = min(self.rounds, max(int(share * _MAX_BYTES / size), _MIN_ROUNDS))
        done, deadline = 0, math.inf
        while done < most and time.monotonic() < deadline:
            count = min(max(done, _MIN_ROUNDS), _CHUNK, most - done)
            episode, *played = rehearsal.play(episode, blank, (done + 1, count), False, 0)
            used, found = jax.tree.map(itemgetter(slice(count)), jax.device_get(played))
            inputs.append(jax.tree.leaves(used))
            outputs.append(found)
            # The clock starts once the program is compiled.
            done, deadline = done + count, min(deadline, time.monotonic() + share * _MAX_SECONDS)
        return list(map(np.concatenate, zip(*inputs, strict=True))), np.concatenate(outputs)

    def _replayed(self, task: Task, inputs: list[np.ndarray], shake: int) -> Outputs:
        rehearsal = self._rehearsal(task)
        episode, first = rehearsal.begin(shake)
        layout, outputs = jax.tree.structure(self.blank_inputs(task)), [np.asarray(first)[None]]
        for done in range(0, len(inputs[0]), _CHUNK):
            count = min(len(inputs[0]) - done, _CHUNK)
            rows = done + np.arange(_CHUNK).clip(max=count - 1)
            given = jax.tree.unflatten(layout, [column[rows] for column in inputs])
            episode, _, found = rehearsal.play(episode, given, (done + 1, count), True, shake)
            outputs.append(np.asarray(found)[:count])
        return np.concatenate(outputs)


def _apart(outputs: Outputs, others: Outputs) -> Float[np.ndarray, "rounds arguments"]:
    return np.linalg.norm(outputs[..., :2] - others[..., :2], axis=-1)


def _settled_part(learner: Learner, decision: Decision) -> PyTree:
    """A game has one value, but which of its solutions a solver finds may change with a release."""
    deciding = learner.act, getattr(learner, "decide", learner.act)
    if all(in_library(method.__module__) for method in deciding) and decision.upper is not None:
        return 1 + decision.upper  # a solve is accurate to a share of one, not of a tiny value
    return decision.p, decision.output


def _summaries(
    code: frozenset[str], outputs: dict[str, list[PyTree]]
) -> Float[Array, "arguments 3"]:
    return jnp.stack([_summary(outputs[name] if name in code else None) for name in _ARGUMENTS])


def _summary(tree: PyTree) -> Float[Array, "3"]:
    leaves = [jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)]
    numbers = jnp.concatenate([jnp.zeros(0), *leaves], dtype=float)
    sizes = jnp.arcsinh(jnp.nan_to_num(numbers, nan=-700, posinf=500, neginf=-500))
    angles = _GOLDEN_ANGLE * jnp.arange(len(sizes))
    sums = (sizes * jnp.cos(angles)).sum(), (sizes * jnp.sin(angles)).sum()
    return jnp.stack([*sums, jnp.linalg.norm(sizes)])


def _shaken(tree: PyTree, shake: Int[Array, ""]) -> PyTree:
    """Whole numbers stay as they are, since counts are exact on any device."""

    def moved(leaf: Array) -> Array:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        leaf = jnp.asarray(leaf)
        shares = (shake * (np.sqrt(2) + _GOLDEN_ANGLE * jnp.arange(leaf.size))) % 1
        factors = 1 - _SHAKE * jnp.finfo(leaf.dtype).eps * shares.reshape(leaf.shape)
        return jnp.where(leaf == leaf.round(), leaf, leaf * factors.astype(leaf.dtype))

    return jax.tree.map(moved, tree)
