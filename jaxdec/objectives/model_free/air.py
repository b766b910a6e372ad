"""Dig-DEC at a reference rho: the algorithmic information ratio, AIR (its paper's eqs. 1, 2, 8)."""

from collections.abc import Callable
from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import (
    as_float,
    dot,
    normalise_logs,
    relative_rounding,
    weighted_sum_depth,
)
from jaxdec.core.bits import is_subnormal, logarithm
from jaxdec.core.bracket import BY_MERGING
from jaxdec.core.compiling import compiled
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import of_shape
from jaxdec.models.base import ModelClass
from jaxdec.models.facts import overrides
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.observations import UnlistedError
from jaxdec.objectives.model_free.games import GeneralGame, PosteriorGame, solve_lifted
from jaxdec.objectives.model_free.infosets import (
    Grouping,
    Infosets,
    grouped,
    with_estimation_policies,
)
from jaxdec.objectives.model_free.merging import MergedEpisodes
from jaxdec.objectives.model_free.value_functions import BellmanErrors, bellman_errors
from jaxdec.objectives.model_free.world_divergences import (
    FullInformation,
    UserDivergence,
    Worlds,
    hybrid_form,
)
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.concave.problem import ConcaveGame, Strategies
from jaxdec.solvers.concave.solve import solve_concave
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

WorldDivergence = str | Callable[[Array, Array, Worlds], Array]

_DIVERGENCES = ("posterior", "kl_only", "full_information")
_LAW_OF_AN_EPISODE = (
    *("observation_laws", "log_likelihood", "observation_log_likelihood"),
    *("mean_rewards", "dynamics"),
)
_MAX_DIFFERENTIATED = 2048  # worlds, for a divergence whose dense Hessian JAX computes
_COPIES_PER_SOLVE = 8  # about how many arrays of its largest size a solve holds at once


class DigDecTables(Struct):
    """The tables of Dig-DEC: all of it that depends on neither eta nor the reference.

    `dig_dec_tables` returns them, and `dig_dec` solves them. They are a pytree, and their `len` is
    the number of infosets. The fields are internal. They keep the worlds in slots, with a row of
    slots for each infoset.

    Attributes:
        regrets: The regret of each policy in each slot's world.
        models: The number of each slot's model.
        comparators: The number of the policy that each slot measures regret against.
        filled: Whether a slot holds a world.
        places: Each world's position among the flattened slots.
        likelihoods: The chance of each observation under each policy, unless there is a `general`
            divergence.
        general: A divergence that JAX differentiates, if the settings call for one.
        errors: The estimation errors, if there are any.
        merged: If the episodes are too many to list, the summaries that stand for them.
        roundings: How many roundings a regret may have been through.
        class_shape: The numbers of models and policies.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> len(jd.pure.dig_dec_tables(models))
        2
    """

    regrets: Float[Tensor, "infosets slots policies"]
    models: Int[Tensor, "infosets slots"]
    comparators: Int[Tensor, "infosets slots"]
    filled: Bool[Tensor, "infosets slots"]
    places: Int[Tensor, " worlds"]
    likelihoods: Float[Tensor, "infosets slots outcomes"] | None
    general: FullInformation | UserDivergence | None
    errors: BellmanErrors | None
    merged: MergedEpisodes | None
    roundings: int = field(metadata=STATIC)
    class_shape: tuple[int, int] = field(metadata=STATIC)

    price_name: ClassVar[str] = "eta"
    grows_with_price: ClassVar[bool] = True
    can_share_tables: ClassVar[bool] = False

    @classmethod
    def of(
        cls,
        models: ModelClass,
        infosets: Infosets,
        error: str,
        divergence: WorldDivergence,
        bound: float | None,
    ) -> "DigDecTables":
        """Builds the tables, outside JAX."""
        labels, values = infosets.world_infosets, models.values
        counts, order = np.bincount(labels), np.argsort(labels, kind="stable")
        merged, general = None, None
        try:
            laws, general = _information(models, infosets, divergence)
        except UnlistedError:
            if (mdps := _mergeable(models)) is None:
                raise
            merged = MergedEpisodes.of(mdps)
            laws = np.asarray(merged.laws)
        slots, policies = len(counts) * int(counts.max()), values.shape[1]
        rank = slots if laws is None else laws[0].size
        checks.memory(
            f"{len(counts):,} infosets of up to {counts.max():,} worlds",
            _solver_bytes(slots, rank + policies),
            "Use fewer models, infosets of more even sizes, or divergence='kl_only'.",
        )
        filled = np.arange(counts.max()) < counts[:, None]
        worlds, places = np.zeros(filled.shape, int), np.empty(len(labels), int)
        worlds[filled], places[order] = order, np.flatnonzero(filled)
        owners, comparators = infosets.world_models[worlds], infosets.world_policies[worlds]
        errors = None
        if error != "none":
            squared, functions = error == "squared", infosets.functions
            errors = bellman_errors(models, values, functions, infosets.firsts, squared, bound)
        roundings = 2 * models.value_roundings() + 16 + (merged.roundings if merged else 0)
        parts = owners, comparators, filled, places, None, general, errors, merged
        return cls(np.empty(0), *parts, roundings, models.shape)._with_tables(values, laws)

    @compiled
    def at(self, models: ModelClass) -> "DigDecTables":
        """Returns these tables for a class with other parameters, inside JAX transformations.

        Use it to differentiate the coefficient in the class's arrays. The infosets and each world's
        policy stay as they were built. An infoset takes the value function of its first member.

        Args:
            models: A class with as many models and policies as the one that built the tables. For
                MDPs, derive it from `models.enumerated()`.

        Returns:
            Tables of the same shapes.

        Raises:
            ValueError: If `models` has another shape, or its episodes are too many to list.
        """
        if self.merged is not None:
            raise ValueError(
                "These tables merge episodes in a way that suits one class, so they serve no "
                "other. Use a shorter horizon, or divergence='kl_only'."
            )
        models = of_shape(models, self.class_shape).prepare()
        values, laws = models.policy_values(), self.likelihoods
        if laws is not None:
            blind = laws.shape[-1] == values.shape[1]
            laws = jnp.ones_like(values)[..., None] if blind else models.traced_laws()
        with jax.default_matmul_precision("highest"):
            errors = self.errors and self.errors.at(models, values)
        general = self.general and self.general.at(models)
        return self.replace(errors=errors, general=general)._with_tables(values, laws)

    def _with_tables(
        self,
        values: Float[Tensor, "models policies"],
        laws: Float[Tensor, "models policies observations"] | None,
    ) -> "DigDecTables":
        """Returns a copy whose regrets and likelihoods come from these values and laws."""
        if laws is not None:
            laws = laws.swapaxes(1, 2).reshape(len(laws), -1)[self.models] * self.filled[..., None]
        regrets = values[self.models, self.comparators][..., None] - values[self.models]
        return self.replace(regrets=regrets, likelihoods=laws)

    def __len__(self) -> int:
        return self.filled.shape[0]

    @property
    def reference_size(self) -> int:
        return len(self)

    def with_shared_tables(self) -> Self:
        return self

    def quick_settings(self, settings: Settings) -> None:
        return None

    def as_convex_games(self) -> None:
        """Returns None, since these games are concave for the adversary and have no matrices."""
        return

    def solver_bytes(self) -> int:
        rank = self.filled.size if self.likelihoods is None else self.likelihoods.shape[-1]
        return _solver_bytes(self.filled.size, rank + self.regrets.shape[-1])

    def cold_start(self) -> Strategies:
        regrets = as_float(self.regrets)
        return Strategies(jnp.zeros_like(regrets[0, 0]), jnp.ones_like(regrets[..., 0]))

    def game(self, eta: ArrayLike, log_rho: Float[Array, " infosets"]) -> ConcaveGame:
        """Returns the game at `eta` and a reference, whose logarithms need not be normalised."""
        linear = as_float(self.regrets)
        stiffness, log_rho = 1 / jnp.asarray(eta, linear.dtype), normalise_logs(log_rho)
        rho, rounding = jnp.exp(log_rho), relative_rounding(self.roundings, linear.dtype)
        linear_error = jnp.full_like(linear, rounding)
        if self.errors is not None:
            errors = self.errors.mean(rho)[self.models]
            # The error is a squared norm, whose root is off by at most `root_error`.
            root_error = (rounding * self.errors.size).astype(linear.dtype)
            mixing = relative_rounding(3 * weighted_sum_depth(len(rho)), linear.dtype) + rounding
            fixed = jax.lax.stop_gradient(errors)
            linear_error += stiffness * (
                root_error * (2 * jnp.sqrt(fixed) + 3 * root_error) + mixing * fixed
            )
            linear -= stiffness * errors
        log_base = self._log_base(log_rho)
        fields = {
            "log_base": log_base,
            "live": jnp.logical_and(self.filled, (log_base > -jnp.inf)[:, None]),
            "stiffness": stiffness,
            "linear": linear,
            "linear_error": linear_error,
            "likelihood_error": rounding,
        }
        if self.general is None:
            assert self.likelihoods is not None
            return PosteriorGame.of(as_float(self.likelihoods), **fields)
        return GeneralGame(**fields, divergence=self.general, rho=rho, places=self.places)

    def solve(
        self,
        eta: ArrayLike,
        log_rho: Float[Array, " infosets"],
        settings: Settings,
        start: Strategies | None = None,
    ) -> Solution[Array]:
        """Solves the game that a learner plays, which sees only the summaries if there are any."""
        start = self.cold_start() if start is None else start
        game = self.game(eta, log_rho)
        if isinstance(game, PosteriorGame):
            solution = solve_lifted(game, settings, start)
        else:
            solution = solve_concave(game, settings, start)
        return solution.replace(nu=solution.nu.ravel()[self.places])

    def solve_at(
        self,
        eta: ArrayLike,
        weights: Float[Array, " infosets"],
        settings: Settings,
        start: Strategies | None = None,
    ) -> Solution[Array]:
        """Brackets the coefficient itself, for weights of which some may be subnormal."""
        solution = self.solve(eta, logarithm(weights), settings, start)
        if self.merged is not None:
            # Whole episodes would charge the same adversary for at most this much more.
            losses = as_float(self.merged.losses)[self.models.ravel()[self.places]]
            slack = 1 + relative_rounding(len(losses) + 16, losses.dtype)
            lower = solution.lower - slack * dot(solution.nu, losses).max() / eta
            scale = self.game(eta, logarithm(weights)).scale()
            wanted = Accuracy.wanted(scale, settings.atol, settings.rtol)
            converged = solution.converged & wanted.accepts(lower, solution.upper)
            lower = jax.lax.stop_gradient(lower)
            return solution.replace(lower=lower, converged=converged, covers=BY_MERGING)
        if self.general is None:
            return solution
        # The divergence took such weights for zeros, which barred infosets the adversary may use.
        flushed = is_subnormal(weights).any()
        upper = jnp.where(flushed, jnp.inf, solution.upper)
        return solution.replace(upper=upper, converged=solution.converged & ~flushed)

    def log_posterior(
        self,
        log_rho: Float[Array, " infosets"],
        ratios: Float[Array, "infosets slots"],
        log_likelihoods: Float[Array, " models"],
    ) -> Float[Array, " infosets"]:
        """Returns the log posterior, up to a constant, under the nu found at `log_rho`."""
        terms = jnp.where(self.filled, jnp.log(ratios) + log_likelihoods[self.models], -jnp.inf)
        return self._log_base(log_rho) + jax.nn.logsumexp(terms, axis=1)

    def _log_base(self, log_rho: Float[Array, " infosets"]) -> Float[Array, " infosets"]:
        if self.general is None:
            return log_rho
        return normalise_logs(jnp.where(jnp.exp(log_rho) > 0, 0, jnp.full_like(log_rho, -jnp.inf)))


def checked_divergence(divergence: object) -> WorldDivergence:
    if callable(divergence):
        return divergence
    return checks.choice("divergence", divergence, _DIVERGENCES)


def checked_eta(name: str, eta: object) -> Float[np.ndarray, "..."]:
    values = checks.positive(name, eta)
    return checks.entries(
        name, values, (values >= 1e-12) & (values <= 1e12), "must lie in [1e-12, 1e12]"
    )


def decision_class(
    models: ModelClass, divergence: WorldDivergence, off_policy: object
) -> ModelClass:
    """Returns `models` with the exploratory policies and the feedback that the settings need."""
    models = with_estimation_policies(models, off_policy)
    if divergence != "full_information":
        return models
    return hybrid_form(models).with_full_information()


def infosets_for(models: ModelClass, infosets: Grouping, divergence: WorldDivergence) -> Infosets:
    """Returns the infosets, whose default under full information is one for each model."""
    unshared = infosets is None and divergence == "full_information"
    return grouped("infosets", "model" if unshared else infosets, models)


def _information(
    models: ModelClass, infosets: Infosets, divergence: WorldDivergence
) -> tuple[
    Float[np.ndarray, "models policies observations"] | None,
    FullInformation | UserDivergence | None,
]:
    """Returns the laws whose posterior gives the divergence, or else the divergence itself."""
    if divergence == "posterior":
        return models.observation_laws(), None
    if divergence == "kl_only":
        return np.ones((*models.shape, 1)), None  # the posterior after seeing nothing
    if len(infosets.world_models) > _MAX_DIFFERENTIATED:
        raise ValueError(
            f"divergence needs a dense Hessian, which is limited to {_MAX_DIFFERENTIATED:,} worlds"
            f", but there are {len(infosets.world_models):,}. Use a smaller class, or 'posterior'."
        )
    if not callable(divergence):
        return None, FullInformation.of(hybrid_form(models), infosets)
    try:
        laws = models.observation_laws()[infosets.world_models]
    except UnlistedError:
        laws = None
    worlds = Worlds(infosets.world_infosets, infosets.world_models, infosets.world_policies, laws)
    return None, UserDivergence(worlds, divergence, models.shape[1])


def _mergeable(models: ModelClass) -> TabularMDP | None:
    """Returns the class as MDPs, if its episodes show just their states, actions and coins."""
    mdps = models.structure().form(TabularMDP)
    if mdps is None or mdps.horizon == 1 or overrides(type(mdps), TabularMDP, _LAW_OF_AN_EPISODE):
        return None
    return mdps


def _solver_bytes(slots: int, rank: int) -> int:
    return 8 * _COPIES_PER_SOLVE * slots * rank
