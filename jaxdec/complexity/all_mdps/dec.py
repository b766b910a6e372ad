"""The DEC of a whole class of tabular MDPs, at given references and in the worst case."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_mdps.hardest import WholeClassSearch, search_steps
from jaxdec.complexity.all_mdps.lower import MAX_DESCENTS, STEPS, Adversary, lower_bound
from jaxdec.complexity.all_mdps.reference import EPS, Reference
from jaxdec.complexity.all_mdps.upper import MAX_STEPS, upper_bound
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import WorstCase
from jaxdec.core import checks
from jaxdec.core.batching import task_indices
from jaxdec.core.progress import progress_bar
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.models.arguments import required_form
from jaxdec.models.continuous.base import ContinuousClass, MDPSpace
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

# Past this gamma, rounding would outweigh the upper bound. The DEC only falls, so this one's holds.
_LARGEST_GAMMA = 1e6
_NEARLY_TRIVIAL = 0.9
# A gradient holds about so many numbers for each entry of the moves, and of the adversary's tables.
_PER_MOVE, _PER_DRAW = 400, 40


def obstacle(
    options: DecOptions, policies: str | None, search_budget: object, norm_bound: object
) -> str | None:
    """Returns why the bounds on all MDPs do not hold for these options, if they do not."""
    if not options.goal.scores_value_gaps():
        return f"goal is {type(options.goal).__name__}, but they hold for Regret and PAC"
    if policies == "listed":
        return "policies is 'listed', but they range over all policies. Leave policies out"
    if norm_bound is not None:
        return "norm_bound is given, but it limits linear_gaussian. Leave it out"
    if options.divergence != "rl":
        return "divergence is not 'rl', the only one for which they are proved"
    if options.mixture:
        return "mixture is True, but they hold for the averaged divergence"
    if search_budget is not None:
        return "search_budget is given, but they need no search over policies"
    return None


@dataclass(frozen=True, eq=False)
class AllMDPs:
    """A class within that of all MDPs of a size, with the validated options of its DEC."""

    models: ContinuousClass
    space: MDPSpace
    options: DecOptions

    def __post_init__(self) -> None:
        horizon, states, actions = self.space.centre.layout
        moves, draws = horizon * states**2 * actions, horizon**2 * states * actions * states
        with self.options.resources.in_use():
            size = 8.0 * (_PER_MOVE * moves + _PER_DRAW * draws / states + 8 * draws)
            checks.memory("The DEC of all MDPs of this size", size, "Use fewer states or steps.")

    @property
    def has_lower_bound(self) -> bool:
        """The adversary needs the whole class, and proves nothing if exploring is free."""
        return self.space.is_whole and not self.options.goal.separate_output

    def dec(
        self, gammas: Float[np.ndarray, "..."], reference: object, settings: Settings
    ) -> Solution[np.ndarray]:
        if settings.solver != "auto" or settings.max_steps is not None:
            raise ValueError(
                "solver and max_steps need a finite game, and all MDPs make none. Leave them out."
            )
        shape, parameters = self.models.split_references("reference", reference)
        batch = checks.batch_shape(gamma=gammas.shape, reference=shape)
        chosen = [parameters[owner] for owner in task_indices(shape, batch)]
        solution = self._solved(np.broadcast_to(gammas, batch), chosen, settings)
        if not solution.converged.all():
            warn(self._width_note(solution), ConvergenceWarning)
        return solution

    def worst_case(
        self, gammas: Float[np.ndarray, " *batch"], ascent: Ascent, atol: float
    ) -> WorstCase:
        bar = progress_bar(
            len(np.unique(gammas)) * search_steps(ascent), "References", unit="steps"
        )
        fixed = None if self.has_lower_bound else self.space.reference
        with self.options.resources.in_use(), bar:
            found = WholeClassSearch(self.space.centre, fixed, ascent, bar.update).search(gammas)
        _, references = self.models.split_references("reference", found.reference)
        solution = self._solved(gammas, list(references), DEFAULTS)
        return WorstCase.of(solution, found.upper, found.reference, found.upper_from, atol)

    def _solved(
        self, gammas: Float[np.ndarray, " *batch"], references: list[object], settings: Settings
    ) -> Solution[np.ndarray]:
        """Solves at each gamma and its own reference. It never warns."""
        count, steps = gammas.size, MAX_STEPS + self.has_lower_bound * MAX_DESCENTS * STEPS
        horizon, taken, games = self.space.centre.horizon, [0] * count, []
        bar = progress_bar(count * steps, "DEC", unit="steps")
        with self.options.resources.in_use(), bar:
            tables = count + 4 * horizon * math.prod(self.space.centre.layout)
            checks.memory(f"{count:,} solutions", 16.0 * count * tables, "Split the batch.")
            models = [self.models.model_at("reference", one) for one in references]
            for index, (gamma, model) in enumerate(zip(gammas.flat, models, strict=True)):
                mdp = required_form("reference", model, TabularMDP, "an MDP")

                def report(more: int, index: int = index) -> None:
                    taken[index] += more
                    bar.update(more)

                games.append(self._bracket(Reference.of(mdp), float(gamma), report))
                bar.update(steps - taken[index])
            lower, upper, policies, adversaries = map(np.array, zip(*games, strict=True))
            accuracy = Accuracy.wanted(jnp.ones(()), settings.atol, settings.rtol)
            converged = np.asarray(accuracy.accepts(jnp.asarray(lower), jnp.asarray(upper)))
        p, nu = np.eye(count), np.full((count, horizon), 1 / horizon)
        flat = Solution(
            *(lower, upper, (lower + upper) / 2, p, nu, p, np.array(taken), None),
            adversary=adversaries.swapaxes(1, 2),
            converged=converged,
        )
        batch = jax.tree.map(lambda leaf: leaf.reshape(gammas.shape + leaf.shape[1:])[()], flat)
        return batch.replace(policies=policies, covers="whole class")

    def _bracket(
        self, reference: Reference, gamma: float, report: Callable[[int], object]
    ) -> tuple[float, float, Float[np.ndarray, "steps states actions"], Adversary]:
        upper, policy = upper_bound(reference, min(gamma, _LARGEST_GAMMA), report)
        # Rescaling may leave a member's total a few roundings above 1.
        upper += 4 * len(policy) * (self.space.excess + len(policy) * EPS) * (0 < upper < 1)
        if not (self.has_lower_bound and upper):
            return 0.0, upper, policy, Adversary.honest(reference)
        # That policy is a poor guess at the learner's if it proves nothing, or if all policies tie.
        is_telling = (
            upper < _NEARLY_TRIVIAL and len(np.unique(reference.rewards[reference.rewards > 0])) > 1
        )
        guess = policy if is_telling else np.full_like(policy, 1 / policy.shape[-1])
        lower, adversary = lower_bound(reference, gamma, (upper, guess), report)
        return lower, upper, policy, adversary

    def _width_note(self, solution: Solution[np.ndarray]) -> str:
        lower, upper = np.ravel(solution.lower), np.ravel(solution.upper)
        width = f"It spans up to {(upper - lower).max():.3g}."
        if not self.has_lower_bound:
            width = "For PAC learning or a sub-class only the upper one is known, so lower is 0."
        elif lower.min() > 0:
            most = "up to " * (len(lower) > 1)
            width = f"Here upper / lower is {most}{(upper / lower).max():.3g}."
        return (
            "The bracket on a whole class of MDPs is certified, but its two bounds come from "
            f"proofs that do not meet. {width} To accept that without this warning, set atol to 1."
        )
