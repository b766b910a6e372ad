"""The mends to built-in rules. Seeds from before a mend must not sit beside seeds from after it.

An experiment's revision is that of the latest mend that changes its decisions, or zero. To mend a
rule, add an entry with the next number. A change of rounding or of speed needs none.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxdec.learners.anytime import AnytimeE2D
from jaxdec.learners.dec_games import STEADY_ROUNDS
from jaxdec.learners.e2d import DecLearner
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.streams.base import Stream


class Mend(NamedTuple):
    """`applies` takes the learner, the class and the rounds, which are None if they have no end."""

    revision: int
    change: str
    applies: Callable[[Any, Any, int | None], bool]


def _has_falling_bar(learner: Any, models: Any, rounds: int | None) -> bool:
    return isinstance(learner, AnytimeE2D) and not isinstance(models, ContinuousClass | Stream)


def _hedges(learner: Any, models: Any, rounds: int | None) -> bool:
    is_hedging = isinstance(learner, DecLearner) and learner.draws != "all"
    return is_hedging and isinstance(models, ContinuousClass) and models.hedge() is not None


def _widens(learner: Any, models: Any, rounds: int | None) -> bool:
    is_long = rounds is None or rounds > STEADY_ROUNDS
    return isinstance(learner, DecLearner) and isinstance(models, Stream) and is_long


def _has_wild_values(learner: Any, models: Any, rounds: int | None) -> bool:
    return isinstance(models, Stream) and models.units.bulk is not None


def _has_contenders(learner: Any, models: Any, rounds: int | None) -> bool:
    is_drawing = isinstance(learner, AnytimeE2D) and learner.draws != "all"
    return is_drawing and isinstance(models, ContinuousClass) and models.fixed_policies


MENDS = (
    Mend(1, "AnytimeE2D no longer gives up unlikely models", _has_falling_bar),
    Mend(2, "the learner now hedges against a wrong prior", _hedges),
    Mend(3, "the learner's confidence sets now widen in long runs", _widens),
    Mend(4, "a feature's wild values are now compressed", _has_wild_values),
    Mend(5, "AnytimeE2D's adversary no longer picks the reference", _has_contenders),
)


def mends_since(revision: int, arguments: Mapping[str, Any]) -> list[Mend]:
    """Returns the mends after `revision` that change this experiment, oldest first."""
    given = arguments["learner"], arguments["models"], arguments.get("rounds")
    return [mend for mend in MENDS if mend.revision > revision and mend.applies(*given)]
