"""Lower bounds on a continuous class's DEC, from the finite game on draws from its prior.

The draws belong to the class, so whatever the adversary can force with them, it can force there.
For MDPs that holds only against the listed policies: a learner with all of them may do better.
"""

from dataclasses import dataclass
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Float, PyTree

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.core import checks
from jaxdec.core.batching import task_indices, tree_bytes
from jaxdec.core.labels import in_order
from jaxdec.core.resources import Resources
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.continuous.dec import require_goal
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

# By whether the policies are fixed. If not, each draw adds one, and the cost is cubic.
_DEFAULT_DRAWS = {True: 1000, False: 32}
_MAX_POINT_MASSES = 256


@dataclass(frozen=True, eq=False)
class Sample:
    """The validated arguments of the game on `draws`, apart from gamma and the reference."""

    models: ContinuousClass
    draws: ModelClass
    goal: Goal
    divergence: Divergence
    mixture: bool
    resources: Resources

    @classmethod
    def checked(
        cls,
        models: ContinuousClass,
        goal: Goal,
        divergence: Divergence,
        mixture: bool,
        resources: Resources,
        *,
        norm_bound: object,
        draws: object,
        seed: int,
    ) -> "Sample":
        require_goal(goal)
        if norm_bound is not None:
            raise ValueError(
                "norm_bound limits the whole class of linear_gaussian, and does not apply to draws "
                "from a prior. Leave it out."
            )
        size = _DEFAULT_DRAWS[models.fixed_policies] if draws is None else draws
        with resources.in_use():
            drawn = models.draws(checks.integer("draws", size, least=1), seed)
        return cls(models, drawn, goal, divergence, mixture, resources)

    def dec(
        self, gammas: Float[np.ndarray, "..."], reference: object, settings: Settings
    ) -> Solution[np.ndarray]:
        """Each reference is solved with the draws alone, and comes last among the adversary's."""
        shape, references = _split_references(self.models, reference)
        batch = checks.batch_shape(gamma=gammas.shape, reference=shape)
        owners, prices = task_indices(shape, batch), np.broadcast_to(gammas, batch).ravel()
        last, parts, policies = np.eye(1, len(self.draws) + 1, len(self.draws))[0], [], []
        for index, parameters in enumerate(references):
            with self.resources.in_use():
                model = self.models.model_at("reference", parameters)
                joined = self.models.joined(self.draws, model)
            part = self._evaluator(joined, False).solve(prices[owners == index], last, settings)
            with self.resources.in_use():
                size = 2.0 * len(references) * tree_bytes(part)
                checks.memory(f"{len(prices):,} solutions", size, "Split the batch.")
            parts.append(part.replace(policies=None))
            policies.append(part.policies)
        places = np.argsort(np.argsort(owners, kind="stable")).reshape(batch)
        solution = jax.tree.map(lambda *pieces: np.concatenate(pieces)[places], *parts)
        listed = jax.tree.map(lambda *each: np.reshape(each, shape + each[0].shape), *policies)
        return self._labelled(warn_if_wide(solution.replace(policies=listed), settings))

    def hardest(
        self, gammas: Float[np.ndarray, " *batch"], ascent: Ascent
    ) -> tuple[Float[np.ndarray, "*batch draws"], Solution[np.ndarray]]:
        """Returns the hardest weights on the draws that a search finds, and the solution there."""
        size, prices = len(self.draws), gammas.ravel()
        evaluator, masses = (
            self._evaluator(self.draws, True),
            np.eye(min(size, _MAX_POINT_MASSES), size),
        )
        scores = np.array([evaluator.solve(price, masses).lower for price in prices])
        ranked = np.argsort(-scores, axis=1, kind="stable")
        references = masses[ranked[:, 0]]
        # The allowance for rounding in a mixture of models is for values in [0, 1].
        if ascent.steps and size > 1 and not self.draws.structure().has_unbounded_values:
            climbed = ascent.best(evaluator, prices, ranked)
            is_harder = evaluator.solve(prices, climbed).lower > scores.max(axis=1)
            references[is_harder] = climbed[is_harder]
        references = references.reshape(*gammas.shape, size)
        return references, self._labelled(warn_if_wide(evaluator.solve(gammas, references)))

    def _evaluator(self, finite: ModelClass, reused: bool) -> Evaluator[Objective]:
        finite = checked_class("models", finite, any_values=True)
        return Evaluator.of_goal(
            finite, self.goal, self.divergence, self.mixture, reused, self.resources
        )

    def _labelled(self, solution: Solution[np.ndarray]) -> Solution[np.ndarray]:
        covers = "draws" if self.models.fixed_policies else "draws and listed policies"
        upper, converged = np.full_like(solution.lower, np.inf), np.zeros_like(solution.converged)
        return solution.replace(upper=upper[()], converged=converged[()], covers=covers)


def _split_references(
    models: ContinuousClass, reference: object
) -> tuple[tuple[int, ...], list[PyTree]]:
    """Returns the batch's shape, and each model's parameters. All arrays lead with that shape."""
    arrays = _as_arrays(in_order("reference", reference, "parameters", models.parameter_names()))
    shapes = [leaf.shape for leaf in jax.tree.leaves(arrays)] or [()]
    for rank in range(min(map(len, shapes)) + 1):
        batches = {shape[:rank] for shape in shapes}
        if len(batches) == 1 and models.is_one_model([shape[rank:] for shape in shapes]):
            (batch,) = batches
            return batch, [jax.tree.map(itemgetter(at), arrays) for at in np.ndindex(batch)]
    return (), [arrays]  # the class says what is wrong with it


def _as_arrays(parameters: PyTree) -> PyTree:
    """Each rectangular list becomes one array, so that its first axis can be a batch."""

    def convert(node: object) -> PyTree:
        try:
            return checks.array("reference", node)
        except ValueError:
            if not isinstance(node, list):
                raise
            return [_as_arrays(entry) for entry in node]

    return jax.tree.map(convert, parameters, is_leaf=lambda node: isinstance(node, list))
