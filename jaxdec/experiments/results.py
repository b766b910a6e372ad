"""What `run` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxdec.experiments.guarantee import Guarantee

if TYPE_CHECKING:
    import pandas

_FRAME_COLUMNS = (
    "played",
    "regret",
    "suboptimality",
    "estimation_error",
    "lower",
    "upper",
    "duality_gap",
    "converged",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Runs:
    """A learner's runs. Per-round fields are [..., seeds, rounds], after the batch axes.

    A field is None where it has no meaning, such as a bracket for a learner that solves no game.

    Attributes:
        learner: The learner, as text.
        parameters: Its numeric parameters by name, each with the batch's shape.
        seeds: [seeds].
        rounds: [rounds]. The numbers of the recorded rounds, counted from 1.
        truth: [seeds]. Each seed's model number, or None for a truth outside the class.
        regret: Cumulative and expected under each round's p; exact given the history.
        played: The number of the policy drawn.
        suboptimality: The goal's score for the average output so far.
        estimation_error: That round's mean divergence from the truth to the posterior, under p.
        lower, upper: The certified bracket on that round's DEC.
        duality_gap, converged: The widest bracket since the last recorded round, and whether all
            were narrow enough. Zero and True for a learner that solves no game.
        output: [..., seeds, *]. The average output over all rounds.
        failed_at: [..., seeds]. The round whose observation every model ruled out, or -1. Later
            rounds hold NaN, and -1 in `played`.
        p, posterior: If recorded, what each round's decision played and rested on.
    """

    learner: str
    parameters: dict[str, np.ndarray]
    seeds: np.ndarray
    rounds: np.ndarray
    regret: np.ndarray
    played: np.ndarray
    duality_gap: np.ndarray
    converged: np.ndarray
    output: np.ndarray
    failed_at: np.ndarray
    truth: np.ndarray | None = None
    suboptimality: np.ndarray | None = None
    estimation_error: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    p: np.ndarray | None = None
    posterior: np.ndarray | None = None
    model_names: tuple[str, ...] | None = None
    policy_names: tuple[str, ...] | None = None
    _guarantee: Guarantee

    def __repr__(self) -> str:
        return f"<Runs of {self.learner}: {len(self.seeds)} seeds, {self.rounds[-1]} rounds>"

    def regret_bound(self, delta: float = 0.05) -> np.ndarray:
        """An upper bound on `regret` that holds, for a seed and round, with probability 1 - delta.

        It adds the rounds' upper brackets to gamma * C * log(1 / (prior(truth) * delta)), with the
        C of Theorem C.1 for the rates in use. Raises ValueError where that theorem does not apply.
        """
        return self._guarantee.summed_bound(delta)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each setting, seed and recorded round."""
        import pandas

        columns = {name: values[..., None, None] for name, values in self.parameters.items()}
        columns["seed"] = self.seeds[:, None]
        if self.truth is not None:
            columns["truth"] = self.truth[:, None]
        columns["round"] = self.rounds
        columns |= {n: getattr(self, n) for n in _FRAME_COLUMNS if getattr(self, n) is not None}
        if self.policy_names is not None:
            columns["policy"] = np.array([*self.policy_names, None], object)[self.played]
        shape = self.regret.shape
        return pandas.DataFrame({n: np.broadcast_to(v, shape).ravel() for n, v in columns.items()})
