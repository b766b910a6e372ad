"""A log of decisions and the policy to judge by it, validated and in one layout.

Every interval rests on the logged probabilities, so a log whose arms contradict them is refused.
Each test is a non-negative supermartingale under an honest log, however the logger learns. By
Ville's inequality, their mean ever reaches 1 / alpha with probability at most alpha.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.labels import Labels, checked_names, positions_of

# Less than this is a solver's rounding, and counts as zero.
_MIN_PROBABILITY = 1e-12
# A probability that was logged in float32, or to six decimals, may fall this far below the floor.
_ROUNDING = 1e-6
# For the estimate of memory: the arrays that have an entry for each round and arm.
_TABLES = 8
# Past so many rounds times arms, one prediction serves all the arms of a target that mixes them.
_MAX_ENTRIES = 2**22
# A choice is out of reach if its weight would exceed both this and the number of rounds.
_HEAVY = 1000
# The weights' mean is short of one if it lies this many standard errors below.
_STANDARD_ERRORS = 4

# The most probability with which an honest log is refused.
_FALSE_ALARM_RATE = 1e-6
# The shares of its wealth that a test may bet on an arm's inverse probabilities.
_STAKES = 0.5 ** np.arange(1, 21)
# The exponents of the Chernoff bounds on how often an arm is played.
_TILTS = np.r_[-(2.0 ** np.arange(-8, 3)), 2.0 ** np.arange(-8, 3)]
# Probabilities that were rounded for the log may be off by this share.
_SLACK = 0.01
_REMEDY = (
    "Check that probabilities has its rows and columns in the order of played and of the arms, "
    "and that no rounds were filtered out by their arm or reward."
)


class Log(NamedTuple):
    """Rounds in the order of their decisions.

    The tables have a column for each arm, or else one column for the target's own choice. That
    keeps a log of many arms small, and loses nothing if the target picks one arm in each round.

    Attributes:
        target: The target's probabilities.
        played: The column of each round's arm. With one column, a zero weight marks another arm.
        weights: The target's probability of that arm, over the log's.
        least: The least that each column's probability can have been.
        is_whole: Whether `least` is the distribution itself.
        arms: How many arms there are.
        choices: With one column, the target's arm in each round, or its one distribution.
    """

    target: Float[np.ndarray, "rounds columns"]
    played: Int[np.ndarray, " rounds"]
    weights: Float[np.ndarray, " rounds"]
    least: Float[np.ndarray, "rounds columns"]
    is_whole: bool
    arms: int
    choices: Int[np.ndarray, " rounds"] | Float[np.ndarray, " arms"] | None = None

    @classmethod
    def checked(
        cls, target: object, played: object, probabilities: object, floor: object, width: int | None
    ) -> "Log":
        """`width` is the number of arms, if another argument has set it."""
        checks.array("played", played, "rounds")
        taken = checks.integers("played", played)
        rounds, table = len(taken), checks.array("probabilities", probabilities)
        if table.ndim not in (1, 2) or len(table) != rounds:
            raise ValueError(
                f"probabilities has shape {table.shape}, but played has {rounds} rounds. Give each "
                f"round's distribution, as ({rounds}, arms), or its played arm's, as ({rounds},)."
            )
        is_whole, numbers = table.ndim == 2, np.arange(rounds)
        policy, arms = _checked_target(target, taken, table.shape[1] if is_whole else width)
        checks.integers("played", taken, most=arms - 1)
        lowest = checks.number("floor", floor, least=0, most=1 / arms)
        rule = f"floor says that none is below {lowest:g}. Lower floor"
        checks.entries(
            "probabilities", checks.unit_interval("probabilities", table),
            table >= lowest - _ROUNDING, rule,
        )  # fmt: skip
        least = np.broadcast_to(max(lowest - _ROUNDING, 0.0), (rounds, arms))
        if is_whole:
            least = checks.distributions("probabilities", table)
            least[least < _MIN_PROBABILITY] = 0
        chances = least[numbers, taken] if is_whole else table
        if (impossible := chances < _MIN_PROBABILITY).any():
            first = impossible.argmax()
            raise ValueError(
                f"played[{first}] is {taken[first]}, but probabilities gives it no chance in that "
                "round. Check that the rows line up, and that they were not rounded."
            )
        if policy.dtype.kind == "i":
            weights, column = (policy == taken) / chances, least[numbers, policy]
        else:
            weights = np.broadcast_to(policy, least.shape)[numbers, taken] / chances
            column = least[:, 0] / policy.max()
        _require_consistent(
            taken, chances, weights, least if is_whole else None, max(lowest - _ROUNDING, 0)
        )
        is_wide = policy.ndim == 1 and not is_whole and least.size > _MAX_ENTRIES
        if policy.dtype.kind == "i" or is_wide:
            ones, zeros = np.ones((rounds, 1)), np.zeros(rounds, int)
            return cls(ones, zeros, weights, column[:, None], is_whole, arms, policy)
        checks.memory(f"A log of {arms:,} arms", 8.0 * _TABLES * least.size, "Use fewer rounds.")
        return cls(np.broadcast_to(policy, least.shape), taken, weights, least, is_whole, arms)

    @property
    def chosen_arms(self) -> Int[np.ndarray, " rounds"] | None:
        """The arm that the one column stands for in each round, if it stands for one."""
        return None if self.choices is None or self.choices.dtype.kind != "i" else self.choices

    def in_columns(
        self, predictions: Float[np.ndarray, "*rounds arms"]
    ) -> Float[np.ndarray, "rounds columns"]:
        """Returns predictions for every arm as predictions for the columns."""
        table = np.broadcast_to(predictions, (len(self.played), self.arms))
        if self.choices is None:
            return table
        if self.chosen_arms is not None:
            return np.take_along_axis(table, self.chosen_arms[:, None], axis=1)
        return np.broadcast_to((predictions @ self.choices)[..., None], self.target.shape)

    def of_played(self, table: Float[np.ndarray, "rounds arms"]) -> Float[np.ndarray, " rounds"]:
        return table[np.arange(len(table)), self.played]

    def missing(self) -> Float[np.ndarray, " rounds"]:
        """Returns the target's probability of the arms that are known to have had none."""
        if not self.is_whole:
            return np.zeros(len(self.played))
        return np.sum(self.target, axis=1, where=self.least == 0)

    def unreached(self) -> Float[np.ndarray, " rounds"]:
        """Returns the target's probability of the arms that had next to no chance.

        Without whole distributions it is estimated, as what the weights' mean clearly lacks of one.
        """
        rounds = len(self.played)
        if self.is_whole:
            return np.sum(self.target, axis=1, where=self.target > max(rounds, _HEAVY) * self.least)
        lack = 1 - self.weights
        chance = _STANDARD_ERRORS * np.linalg.norm(lack) / rounds + _ROUNDING
        return np.full(
            rounds, lack.mean() if lack.mean() > chance and not self.least.any() else 0.0
        )

    def precisions(self) -> Float[np.ndarray, " rounds"]:
        """Returns one over the expected squared weight, or zero where an arm is missing."""
        ratios = np.divide(
            self.target**2, self.least, out=np.zeros(self.least.shape), where=self.least > 0
        )
        return np.divide(1, ratios.sum(1), out=np.zeros(len(ratios)), where=self.missing() == 0)


def _checked_target(
    target: object, played: Int[np.ndarray, " rounds"], arms: int | None
) -> tuple[Int[np.ndarray, " rounds"] | Float[np.ndarray, "*rounds arms"], int]:
    """Returns an arm for each round, or else distributions; and the number of arms."""
    given, rounds = checks.array("target", target), len(played)
    is_by_round = given.shape == (rounds,) and bool((given == given.round()).all())
    if is_by_round and arms in (None, rounds) and given.sum() == 1 and rounds > played.max():
        raise ValueError(
            f"target could be an arm for each of {rounds} rounds, or one distribution over "
            f"{rounds} arms. Give a row of probabilities for each round."
        )
    names_arms = given.ndim == 0 or is_by_round
    if arms is None:
        arms = int(max(given.max(), played.max())) + 1 if names_arms else given.shape[-1]
    if names_arms:
        return np.broadcast_to(checks.integers("target", given, most=arms - 1), rounds), arms
    if given.shape not in ((arms,), (rounds, arms)):
        raise ValueError(
            f"target has shape {given.shape}, but must be one arm's number, one distribution of "
            f"shape ({arms},), an arm's number for each round, ({rounds},), or a distribution for "
            f"each round, ({rounds}, {arms})."
        )
    return checks.distributions("target", given), arms


def lined_up(
    target: Any, played: Any, rewards: Any, probabilities: Any, predictions: Any
) -> tuple[Any, Any, Any, Any, Any]:
    """Returns the arguments with pandas' labels in one order, and arms by number, not by name."""
    labels = Labels()

    def aligned(name: str, value: Any, lone_axis: str) -> Any:
        layout = "rounds, arms" if getattr(value, "ndim", 1) == 2 else lone_axis
        if hasattr(value, "iloc") and layout.endswith("arms"):
            checked_names(f"The labels of {name}", value.axes[-1].tolist(), value.shape[-1])
        return labels.aligned(name, value, layout)

    played, rewards = aligned("played", played, "rounds"), aligned("rewards", rewards, "rounds")
    probabilities = aligned("probabilities", probabilities, "rounds")
    is_by_round = hasattr(target, "iloc") and target.shape == np.shape(played)
    target = aligned("target", target, "rounds" if is_by_round else "arms")
    predictions = aligned("predictions", predictions, "arms")
    if (names := labels["arms"]) is not None:
        target, played = _numbered("target", target, names), _numbered("played", played, names)
    return target, played, rewards, probabilities, predictions


def _numbered(name: str, arms: Any, names: list[str]) -> Any:
    positions = positions_of(name, arms, names)
    return arms if positions is None else positions


def _require_consistent(
    played: Int[np.ndarray, " rounds"],
    chances: Float[np.ndarray, " rounds"],
    weights: Float[np.ndarray, " rounds"],
    distributions: Float[np.ndarray, "rounds arms"] | None,
    floor: float,
) -> None:
    """Refuses a log that contradicts itself. `chances` are those of the arms that were played."""
    rounds = len(played)
    arms, which = np.unique(played, return_inverse=True)
    # Any arm that could have been played is a test, and all are numbered from zero.
    count = arms[-1] + 1 if distributions is None else distributions.shape[1]
    bar = np.log((count + 1) * (2 * len(_STAKES) + len(_TILTS)) / _FALSE_ALARM_RATE)
    if distributions is not None:
        plays, expected = np.bincount(played, minlength=count), distributions.sum(axis=0)
        allowed = expected * (1 + _SLACK * np.sign(_TILTS)[:, None])
        evidence = (_TILTS[:, None] * plays - np.expm1(_TILTS)[:, None] * allowed).max(axis=0)
        if evidence[arm := evidence.argmax()] > bar:
            raise ValueError(
                f"played has arm {arm} in {plays[arm]:,} of {rounds:,} rounds, but probabilities "
                f"implies about {expected[arm]:,.0f}. {_REMEDY}"
            )
    # Inverse probabilities have a mean of at most one, for each arm and for the target. With a
    # floor that mean is exactly one, and they are bounded, so a bet can go the other way too.
    stakes = np.append(_STAKES, -floor * _STAKES) if floor else _STAKES
    for groups, ratios in ((which, 1 / chances), (np.zeros(rounds, int), weights)):
        evidence = np.max([_log_wealth(groups, ratios, stake) for stake in stakes], axis=0)
        if evidence[group := evidence.argmax()] > bar:
            whose = f"arm {arms[group]}" if groups is which else "the target's arms"
            raise ValueError(
                f"played has {whose} {ratios[groups == group].sum() / rounds:.3g} times as often "
                f"as probabilities implies. {_REMEDY}"
            )


def _log_wealth(
    groups: Int[np.ndarray, " rounds"], ratios: Float[np.ndarray, " rounds"], stake: float
) -> Float[np.ndarray, " groups"]:
    """Bets that each group's ratios, with zeros in the other groups' rounds, exceed one.

    A negative stake bets that they fall short of it.
    """
    gains = np.log1p(stake / (1 - stake) * ratios / (1 + _SLACK * np.sign(stake)))
    return np.bincount(groups, gains) + len(ratios) * np.log1p(-stake)
