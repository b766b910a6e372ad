"""The search for a reference at which all MDPs are hard to learn.

The DEC is large where some policy surely reaches each state, and no policy is better than another.
So the candidates have deterministic moves, and pay the same at every step.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from jaxdec.complexity.all_mdps.lower import MAX_DESCENTS, STEPS, lower_bound
from jaxdec.complexity.all_mdps.reference import Reference
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.models.mdps.tabular import TabularMDP

# What an episode may pay. The adversary must be able to lower rewards, and to raise them further.
_LEVELS = 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5


def search_steps(ascent: Ascent) -> int:
    """Returns the most steps that `hardest_reference` reports."""
    return MAX_DESCENTS * (
        ascent.steps * (ascent.starts + len(_LEVELS)) + 2 * STEPS * (ascent.steps > 0)
    )


def hardest_reference(
    centre: TabularMDP, gamma: float, ascent: Ascent, report: Callable[[int], object]
) -> TabularMDP:
    """Returns the hardest of `ascent.starts` tables of moves, at the hardest level of rewards."""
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
        return model(*usual)
    moves = max(tables, key=lambda table: hardness(table, usual[1]))
    found = moves, max(_LEVELS, key=lambda level: hardness(moves, level))
    # A short descent ranks them only roughly.
    return model(*max(usual, found, key=lambda pair: hardness(pair[0], pair[1], STEPS)))
