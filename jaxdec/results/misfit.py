"""What runs and agents say if the data reject their class."""

import numpy as np

from jaxdec.core.warnings import MisfitWarning, warn
from jaxdec.models.misfit.base import FALSE_ALARM_RATE, MisfitTest
from jaxdec.results.runs import Runs

# The most probability with which false alarms make the seeds of one setting warn.
_WARNING_RATE = 0.01
_MEANING = (
    "The truth seems to lie outside the class, or to change with time, so the learner may settle "
    "on a wrong policy, and its posterior and guarantees do not apply. Widen the class, with more "
    "models or a continuous class, or check the units and the noise of the rewards."
)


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
