"""The theorem's bound on a run's regret, from its brackets and the prior's weight on the truth."""

from dataclasses import dataclass, replace

import numpy as np

from jaxdec.core import checks
from jaxdec.learners.base import Learner
from jaxdec.models.base import ModelClass


@dataclass(frozen=True, eq=False)
class Guarantee:
    """The bound `offset + price * log(1 / delta)`, or the hypothesis that it lacks."""

    offset: np.ndarray | None = None
    price: np.ndarray | None = None
    obstacle: str | None = None
    covers_regret: bool = True

    @classmethod
    def of(cls, learner: Learner, models: ModelClass) -> "Guarantee":
        """What is known before any round is played."""
        try:
            price = np.asarray(learner.estimation_price(models))[..., None, None]
        except ValueError as obstacle:
            return cls(obstacle=str(obstacle))
        return cls(price=price, covers_regret=not learner.goal.separate_output)

    def after(
        self,
        truth_prior: np.ndarray | None,
        summed_upper: np.ndarray | None,
        factor: np.ndarray | float,
    ) -> "Guarantee":
        """`factor` is what multiplies the price in each round."""
        if self.price is None:
            return self
        if truth_prior is None:
            return Guarantee(
                obstacle="The theorem needs realizability: a truth that is in the class."
            )
        if not np.all(truth_prior > 0):
            return Guarantee(
                obstacle="The theorem needs realizability: a prior with weight on the truth."
            )
        price = self.price * factor
        return replace(
            self, offset=summed_upper - price * np.log(truth_prior)[:, None], price=price
        )

    def summed_bound(self, delta: float) -> np.ndarray:
        delta = checks.number("delta", checks.probability("delta", delta))
        if self.offset is None or self.price is None:
            raise ValueError(f"These runs have no bound. {self.obstacle}")
        return self.offset - self.price * np.log(delta)
