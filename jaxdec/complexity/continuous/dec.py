"""The DEC of a continuous class, on a sample wherever the whole class cannot be solved."""

from dataclasses import dataclass
from typing import TypeGuard

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.all_mdps.dec import AllMDPs, obstacle
from jaxdec.complexity.all_policies.problem import scores_gaps
from jaxdec.complexity.continuous.whole import WholeClass
from jaxdec.complexity.evaluator import DecOptions, Evaluator
from jaxdec.complexity.references import point_masses
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import Search, WorstCase
from jaxdec.complexity.worst_case.supremum import Finding
from jaxdec.core import checks
from jaxdec.core.batching import task_indices, tree_bytes
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.continuous.dec import require_goal
from jaxdec.objectives.dec import Objective
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_DEFAULT_DRAWS = 1000
_DEFAULT_DRAWS_WITH_POLICIES = 32  # where each draw adds a policy, the cost is cubic
_MAX_POINT_MASSES = 256


def is_continuous(models: object, norm_bound: object, draws: object) -> TypeGuard[ContinuousClass]:
    """Returns whether the class is continuous, after refusing its options for a finite one."""
    if isinstance(models, ContinuousClass):
        return True
    for name, value in {"norm_bound": norm_bound, "draws": draws}.items():
        if value is not None:
            raise ValueError(f"{name} is for a continuous class, and models is finite. Drop it.")
    return False


def continuous_problem(
    models: ContinuousClass,
    options: DecOptions,
    search: tuple[str | None, float | None],
    norm_bound: object,
    draws: object,
    seed: int,
) -> "AllMDPs | Sample | WholeClass":
    """Returns the whole class, or a sample of it if `draws` is given or no bound serves it.

    `search` is the user's `policies` and `search_budget`.
    """
    if options.goal.scores_value_gaps() and not scores_gaps(options.goal):
        raise ValueError(
            f"goal is {type(options.goal).__name__}, which redefines its decisions or its output. "
            "That needs a finite class, such as models.draws(1000)."
        )
    policies, budget = search
    if draws is not None and not models.holds_its_draws:
        raise ValueError(
            "draws is given, but the prior plays no part in this class's DEC. Drop it."
        )
    if draws is None and (space := models.mdp_space()) is not None:
        if (fault := obstacle(options, policies, budget, norm_bound)) is None:
            return AllMDPs(models, space, options)
        if not models.holds_its_draws:
            raise ValueError(f"The bounds on all MDPs do not serve this call: {fault}.")
    if policies == "all" or budget is not None:
        raise ValueError(
            "The search over all policies needs a finite class of MDPs. Pass a sample such as "
            "models.draws(16), whose DEC over all policies is a lower bound on the class's."
        )
    if draws is None and models.region() is not None:
        return WholeClass.checked(models, options, norm_bound)
    require_goal(options.goal)
    if norm_bound is not None:
        raise ValueError(
            "norm_bound limits the whole class of linear_gaussian, and does not apply to draws "
            "from a prior. Leave it out."
        )
    if draws is None:
        draws = _DEFAULT_DRAWS if models.fixed_policies else _DEFAULT_DRAWS_WITH_POLICIES
    with options.resources.in_use():
        return Sample(models, models.draws(checks.integer("draws", draws, least=1), seed), options)


@dataclass(frozen=True, eq=False)
class Sample:
    """Bounds a continuous class's DEC from below, by the finite game on draws from its prior.

    The draws belong to the class, so whatever the adversary can force with them, it can force
    there. For MDPs that holds only against the listed policies: a learner with all of them may do
    better.
    """

    models: ContinuousClass
    draws: ModelClass
    options: DecOptions

    def dec(
        self, gammas: Float[np.ndarray, "..."], reference: object, settings: Settings
    ) -> Solution[np.ndarray]:
        """Each reference is solved with the draws alone, and comes last among the adversary's."""
        shape, references = self.models.split_references("reference", reference)
        batch = checks.batch_shape(gamma=gammas.shape, reference=shape)
        owners, prices = task_indices(shape, batch), np.broadcast_to(gammas, batch).ravel()
        last, parts, policies = point_masses(len(self.draws), len(self.draws) + 1), [], []
        for index, parameters in enumerate(references):
            with self.options.resources.in_use():
                model = self.models.model_at("reference", parameters)
                joined = self.models.joined(self.draws, model)
            part = self._evaluator(joined, False).solve(prices[owners == index], last, settings)
            with self.options.resources.in_use():
                size = 2.0 * len(references) * tree_bytes(part)
                checks.memory(f"{len(prices):,} solutions", size, "Split the batch.")
            parts.append(part.replace(policies=None))
            policies.append(part.policies)
        places = np.argsort(np.argsort(owners, kind="stable")).reshape(batch)
        solution = jax.tree.map(lambda *pieces: np.concatenate(pieces)[places], *parts)
        listed = jax.tree.map(lambda *each: np.reshape(each, shape + each[0].shape), *policies)
        return self._labelled(warn_if_wide(solution.replace(policies=listed), settings))

    def worst_case(
        self, gammas: Float[np.ndarray, " *batch"], ascent: Ascent, atol: float
    ) -> WorstCase:
        """Returns the bound at the hardest weights on the draws that a search finds."""
        evaluator = self._evaluator(self.draws, True)
        # The allowance for rounding in a mixture of models is for values in [0, 1].
        climb = None if self.draws.structure().has_unbounded_values else ascent.on(evaluator)
        search = _SampleSearch(evaluator, lambda *_: {"none": np.inf}, climb, atol)
        found = search.without_warnings(gammas)
        solution = self._labelled(warn_if_wide(found.solution))
        return WorstCase.of(solution, found.upper, found.reference, found.upper_from, atol)

    def _evaluator(self, finite: ModelClass, reused: bool) -> Evaluator[Objective]:
        return self.options.evaluator(checked_class("models", finite, any_values=True), reused)

    def _labelled(self, solution: Solution[np.ndarray]) -> Solution[np.ndarray]:
        covers = "draws" if self.models.fixed_policies else "draws and listed policies"
        upper, converged = np.full_like(solution.lower, np.inf), np.zeros_like(solution.converged)
        return solution.replace(upper=upper[()], converged=converged[()], covers=covers)


class _SampleSearch(Search):
    """Looks only for a witness, since an upper bound on a sample says nothing of its class."""

    tries_uniform = False

    def tried_models(self) -> Int[np.ndarray, " tried"]:
        return np.arange(min(self.evaluator.size, _MAX_POINT_MASSES))

    def narrowed(self, price: float, finding: Finding) -> Finding:
        return finding
