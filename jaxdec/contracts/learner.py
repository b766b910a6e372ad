"""The contract of a learner, which is tested by playing a few rounds."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxdec.contracts.faults import Fault, Faults, calling, require, require_distributions
from jaxdec.core.arithmetic import normalise
from jaxdec.core.resources import Resources
from jaxdec.core.shapes import checked_shape
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.objectives.goals.base import Goal
from jaxdec.rounds.round import Learned, Setup
from jaxdec.rounds.simulation import Pairing, Simulation
from jaxdec.rounds.worlds import Means, Noise, World
from jaxdec.runs.engine import take
from jaxdec.runs.job import Job

_UNDER_JIT = " under jit"


def check_learner(learner: Learner, models: object, faults: Faults, seed: int, rounds: int) -> None:
    """Adds to `faults` whatever is wrong with the learner. It may also raise one more.

    Each of the learner's parameters is one number. Its truth is drawn as in `jd.run`.
    """
    job = Job.checked(learner, models, None, rounds, [seed], None, (), 1)
    with calling(learner, "prepare"):
        prepared, context, _ = job.problem.prepare(job.models, rounds, Resources.checked())
    simulation, task = job.simulation(prepared, context), take(job.tasks(), 0)
    setup, learner, world = simulation.setup, simulation.setup.learner, simulation.world
    state = _traced(learner, "init", context, jnp.asarray(simulation.prior))
    state = _traced(learner, "with_key", state, jax.random.key(seed))
    if world is None:
        with calling(learner, "prepare_truth"):
            world = _own_world(simulation, task)
    pairing = Pairing(setup, world)
    for number in range(1, rounds + 1):
        with faults.collected():
            _require_posterior(learner, state)
        noise = _noise(pairing, seed, number)
        with calling(learner, "act", _UNDER_JIT):
            decision, pending = jax.block_until_ready(_act(setup, state, noise.shown))
        # Uniform play lets `update` be tested even if `p` is unusable.
        drawn = decision.replace(p=normalise(jnp.ones(len(decision.p))))
        with faults.collected():
            _require_decision(learner, decision, world, noise)
            drawn = decision
            if number == 1:
                _require_scores(pairing, state, decision)
        with calling(setup.models, "sample"):
            _, played, _ = _step(pairing, None, drawn, noise)
        with calling(learner, "update", _UNDER_JIT):
            following = _learn(setup, Learned(pending), played, number).state
            following = setup.checked_next(following, state, exact=True)
        if number == 1:
            with faults.collected():
                _require_vmap(learner, "act", context, state)
            with faults.collected():
                _require_vmap(learner, "update", context, pending, played.policy, played.feedback)
        state = following


def _require_decision(learner: Learner, decision: Decision, world: World, noise: Noise) -> None:
    with calling(learner, "act") as source:
        require_distributions(source, "p", decision.p)
        if decision.policies is not None:
            require_distributions(source, "a policy's chances of the actions", decision.policies)
        require(np.isfinite(decision.output), source, decision.output, "output must be finite")
        if not world.allows(noise, jnp.asarray(decision.p)):
            raise Fault(f"{source} returned a p with weight on an arm that is not on offer.")
        world.require_scorable(learner, decision)
        if type(learner.goal).suboptimality is Goal.suboptimality:
            require_distributions(source, "output", decision.output)
        if decision.gamma is not None:
            checked_shape(source, decision.gamma, (), "one number", part="gamma")
    lower, upper, converged = decision.lower, decision.upper, decision.converged
    if lower is None and upper is None and converged is None:
        return
    if lower is None or upper is None or converged is None:
        raise Fault(f"{source} returned part of a bracket. Give lower, upper and converged.")
    if not lower <= upper:
        raise Fault(f"{source} returned lower={lower:.6g}, which is not below upper={upper:.6g}.")
    if jnp.result_type(converged) != jnp.bool_:
        raise Fault(f"{source} returned converged={converged}, but it must be True or False.")


def _require_posterior(learner: Learner, state: PyTree) -> None:
    if (weights := _traced(learner, "posterior", state)) is None:
        return
    with calling(learner, "posterior") as source:
        checked_shape(source, weights, (None,), "a vector of weights")
        if np.any(weights):
            require_distributions(source, "a posterior", weights)


def _require_scores(pairing: Pairing, state: PyTree, decision: Decision) -> None:
    with calling(pairing.setup.learner, "estimation_error") as source:
        scores = _scores(pairing, state, decision)
        if (error := scores.get("estimation_error")) is not None:
            require(np.isfinite(error), source, error, "an error must be finite")


def _require_vmap(learner: Learner, method: str, context: PyTree, *arguments: PyTree) -> None:
    """Traces the method for two seeds at once. JAX ensures that the results are those of each."""

    def two_seeds(learner: Learner, context: PyTree, *arguments: PyTree) -> PyTree:
        stacked = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), arguments)
        return jax.vmap(lambda task: _call(method, learner, context, *task), axis_size=2)(stacked)

    with calling(learner, method, " under vmap"):
        jax.eval_shape(two_seeds, learner, context, *arguments)


def _traced(learner: Learner, method: str, *arguments: PyTree) -> PyTree:
    with calling(learner, method, _UNDER_JIT):
        return jax.block_until_ready(_call(method, learner, *arguments))


@partial(jax.jit, static_argnums=0)
def _call(method: str, learner: Learner, *arguments: PyTree) -> PyTree:
    return getattr(learner, method)(*arguments)


@jax.jit
def _scores(pairing: Pairing, state: PyTree, decision: Decision) -> dict[str, Array]:
    return pairing.world.scores(
        pairing.setup, state, decision, Means(jnp.zeros(()), jnp.asarray(decision.output))
    )


_act, _learn = jax.jit(Setup.act), jax.jit(Setup.learn)
_noise, _step = jax.jit(Pairing.noise), jax.jit(Pairing.step)
_own_world = jax.jit(Simulation.own_world)
