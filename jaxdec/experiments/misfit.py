"""When runs and agents test their class against the data, and what they say if it is rejected."""

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdec.core.warnings import MisfitWarning, warn
from jaxdec.experiments.results.runs import Runs
from jaxdec.experiments.truths.adversaries import Adversary
from jaxdec.experiments.truths.arguments import Outsider
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.misfit.base import FALSE_ALARM_RATE, MisfitState, MisfitTest
from jaxdec.models.misfit.finite import FiniteTest

# The most probability with which false alarms make the seeds of one setting warn.
_WARNING_RATE = 0.01
_MEANING = (
    "The truth seems to lie outside the class, or to change with time, so the learner may settle "
    "on a wrong policy, and its posterior and guarantees do not apply. Widen the class, with more "
    "models or a continuous class, or check the units and the noise of the rewards."
)


def may_lie_outside(truth: object) -> bool:
    """Whether `truth`, as a user gave it, is other than a choice among the class's own models."""
    # An adversary plays a hybrid class's own transitions and rewards.
    return isinstance(truth, Outsider) and not isinstance(truth, Adversary)


def choose_test(prepared: ModelClass, continuous: ContinuousClass | None) -> MisfitTest | None:
    """Returns the test of the learner's class, if it has one. It runs outside JAX."""
    return FiniteTest.of(prepared) if continuous is None else continuous.misfit_test()


def first_state(test: MisfitTest | None, models: ModelClass) -> MisfitState | None:
    return None if test is None else _start(test, models)


def first_state_layout(test: MisfitTest | None, models: ModelClass) -> PyTree:
    return None if test is None else _start.eval_shape(test, models)


def warn_if_rejected(runs: Runs, test: MisfitTest | None) -> None:
    """Warns if, at some setting, more seeds rejected the class than false alarms can explain."""
    if test is None or runs.misfit_at is None:
        return
    # A seed that stopped in the very round that rejected has had a warning already.
    rejected = (runs.misfit_at > 0) & (runs.misfit_at != runs.failed_at)
    if not rejected.any():
        return
    from scipy.special import bdtrc

    seeds = len(runs.seeds)
    if bdtrc(rejected.sum(axis=-1).max() - 1, seeds, FALSE_ALARM_RATE) > _WARNING_RATE:
        return
    first = runs.misfit_at[rejected].min()
    place = np.argwhere(rejected & (runs.misfit_at == first))[0]
    unit = "seeds" if rejected.size == seeds else "runs"
    warn(
        f"The data of {rejected.sum():,} of {rejected.size:,} {unit} reject the learner's class; "
        f"seed {runs.seeds[place[-1]]} did first, at round {first}. See misfit_at. "
        f"{_by_chance(test, 'seed')} {_MEANING}",
        MisfitWarning,
    )


def warn_of_agent(number: int, test: MisfitTest) -> None:
    """Warns that an agent's round with this number rejected the class."""
    warn(
        f"The data up to round {number} reject the agent's class. {_by_chance(test, 'agent')} "
        f"{_MEANING}",
        MisfitWarning,
    )


def _by_chance(test: MisfitTest, unit: str) -> str:
    if test.is_exact:
        return f"By chance, at most one {unit} in {1 / FALSE_ALARM_RATE:,.0f} would ever do so."
    return "A search found no parameters that explain them, though it cannot try them all."


@jax.jit
def _start(test: MisfitTest, models: ModelClass) -> MisfitState:
    return test.start(models)
