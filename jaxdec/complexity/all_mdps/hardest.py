"""The search for a reference at which all MDPs are hard to learn.

The DEC is large where some policy surely reaches each state, and no policy is better than another.
So the candidates have deterministic moves, and pay the same at every step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.all_mdps.lower import MAX_DESCENTS, STEPS, lower_bound
from jaxdec.complexity.all_mdps.reference import Reference
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.supremum import Finding, Supremum, Witness
from jaxdec.models.mdps.tabular import TabularMDP

# What an episode may pay. The adversary must be able to lower rewards, and to raise them further.
_LEVELS = 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5


def search_steps(ascent: Ascent) -> int:
    """Returns the most steps that the search reports at one gamma."""
    return MAX_DESCENTS * (
        ascent.steps * (ascent.starts + len(_LEVELS)) + 2 * STEPS * (ascent.steps > 0)
    )


@dataclass(frozen=True, eq=False)
class WholeClassSearch(Supremum):
    """Brackets the worst case of all MDPs with the layout of `centre`.

    Attributes:
        fixed: The reference to return, if no lower bound could tell one from another.
        report: Takes the number of steps since its last call.
    """

    centre: TabularMDP
    fixed: Witness | None
    ascent: Ascent
    report: Callable[[int], object]

    @property
    def grows_with_price(self) -> bool:
        return False

    def first_findings(self, prices: Float[np.ndarray, " prices"]) -> list[Finding]:
        return [self._finding(gamma) for gamma in prices.tolist()]

    def _finding(self, gamma: float) -> Finding:
        # The divisor L is 4 H (Example 25), and the dimension is at most S A (Example F.1).
        horizon, states, actions = self.centre.layout
        proved = np.nextafter((24 * states * actions * horizon**2 + 6 * horizon) / gamma, np.inf)
        bounds = {"largest regret": 1.0, "Proposition 26": proved}
        if self.fixed is not None:
            return Finding.proved(bounds, self.fixed)
        return Finding.proved(
            bounds, *_hardest_reference(self.centre, gamma, self.ascent, self.report)
        )


def _hardest_reference(
    centre: TabularMDP, gamma: float, ascent: Ascent, report: Callable[[int], object]
) -> tuple[TabularMDP, float]:
    """Returns the hardest of `ascent.starts` tables of moves, and the lower bound that it proves.

    Its rewards are at the hardest of a few levels.
    """
    (horizon, states, actions), rng = centre.layout, np.random.default_rng(ascent.seed)
    size = states * actions * horizon / (4 * gamma)

    def model(moves: Int[np.ndarray, "moves states actions"], level: float) -> TabularMDP:
        rewards = np.full((1, 1, states, actions), level / horizon)
        return centre.replace(transitions=np.eye(states)[moves][None], rewards=rewards)

    def hardness(
        moves: Int[np.ndarray, "moves states actions"], level: float, steps: int = ascent.steps
    ) -> float:
        reference, uniform = Reference.of(model(moves, level)), np.asarray(centre.policies[0])
        return lower_bound(reference, gamma, (size, uniform), report, steps)[0]

    # The first fans out as fast as the actions allow. The others shuffle it, at each step.
    fan = np.broadcast_to(
        np.arange(states * actions) % states, (max(horizon - 1, 1), states * actions)
    )
    shuffled = (rng.permuted(fan, axis=1) for _ in range(ascent.starts - 1))
    tables = [table.reshape(-1, states, actions) for table in (fan, *shuffled)]
    usual = tables[0], 1 / max(actions, 2)
    if not ascent.steps:
        return model(*usual), 0.0
    moves = max(tables, key=lambda table: hardness(table, usual[1]))
    found = moves, max(_LEVELS, key=lambda level: hardness(moves, level))
    # A short descent ranks them only roughly.
    finalists = [(model(*pair), hardness(*pair, STEPS)) for pair in (usual, found)]
    return max(finalists, key=itemgetter(1))
