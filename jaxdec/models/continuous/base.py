"""What every continuous class offers: draws from its prior, and from its posterior."""

from abc import ABC, abstractmethod
from dataclasses import field
from operator import itemgetter
from typing import ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Key, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.labels import checked_names, in_order
from jaxdec.core.resources import double_precision
from jaxdec.core.struct import LABEL, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.rows import Policy, Rows
from jaxdec.models.coverage import as_sample
from jaxdec.models.hedges import Hedge
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.misfit.base import MisfitTest
from jaxdec.models.plausible.base import Certifier
from jaxdec.models.records import Feedback

Posterior = TypeVar("Posterior")

# The range of a Beta or Dirichlet prior's counts.
MIN_COUNT = 1e-6
MAX_COUNT = 1e12
_LARGEST_SEED = 2**32 - 1
# A seed's keys are numbered by round, and its learner has the last. This one draws its truth.
_TRUTH_KEY_NUMBER = np.uint32(2**32 - 2)


class UnitBox(NamedTuple):
    """Bernoulli rewards, with every vector of means in [0, 1]."""

    @property
    def sigma(self) -> float:
        """The largest deviation that a reward can have."""
        return 0.5


class Span(NamedTuple):
    """Normal rewards of deviation `sigma`, with the means `features @ theta` for every theta."""

    features: Float[Tensor, "arms d"]
    sigma: Float[Tensor, ""] | float


Region: TypeAlias = UnitBox | Span


class MDPSpace(NamedTuple):
    """Says that a class's models are MDPs of one size and first law, whose rewards total at most 1.

    Attributes:
        centre: One of them.
        reference: That model, in the form that `model_at` takes.
        is_whole: Whether the class has every such MDP.
        excess: How far rounding may leave a total above 1.
    """

    centre: TabularMDP
    reference: object
    is_whole: bool
    excess: float = 0.0


class Contenders(NamedTuple):
    """A posterior, summarised by what the world looks like if each policy is the best one.

    Attributes:
        models: One model for each contender, and then the posterior's mean model.
        chances: For each contender, the share of the draws that it stands for. It may be zero.
    """

    models: ModelClass
    chances: Float[Array, " contenders"]


class ContinuousClass(Struct, ABC, Generic[Posterior]):
    """Infinitely many models that share their policies, with a prior over them.

    `beta_bernoulli`, `linear_gaussian`, `dirichlet_mdp`, `unknown_mdp` and `from_prior` return one.
    Pass it to `jd.dec`, `jd.run` or `jd.Agent` as you would a finite class. To call anything else,
    take a finite sample with `draws`. The methods that take a `posterior` are pure, and only
    `draws` and `truths` are meant to be called directly.

    Attributes:
        policy_names: The policies' names, if they have any.

    Example:
        >>> import jaxdec as jd
        >>> arms = jd.models.beta_bernoulli([1, 1, 1], [1, 1, 1])
        >>> isinstance(arms, jd.models.ContinuousClass), arms.draws(50).shape
        (True, (50, 3))
    """

    policy_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )

    fixed_policies: ClassVar[bool] = True
    """False if there are too many policies to list, so that each set of draws brings its own."""

    holds_its_draws: ClassVar[bool] = True
    """False if the prior's draws lie outside the class whose DEC is measured."""

    @abstractmethod
    def prior(self, key: Key[Array, ""]) -> Posterior:
        """The posterior before any round."""

    @abstractmethod
    def updated(
        self,
        posterior: Posterior,
        policy: Int[Array, ""],
        feedback: Feedback,
        key: Key[Array, ""],
        power: float = 1,
    ) -> Posterior:
        """The posterior after one more round, whose likelihood is raised to `power`."""

    @abstractmethod
    def drawn(self, posterior: Posterior, key: Key[Array, ""], count: int) -> ModelClass:
        """A finite class of `count` independent draws from the posterior."""

    @abstractmethod
    def drawn_from_prior(self, keys: Key[Array, " count"]) -> ModelClass:
        """A finite class with an exact draw from the prior for each key, and that key alone."""

    @abstractmethod
    def mean_model(self, posterior: Posterior) -> ModelClass:
        """The class of one model whose means, or transitions, are the posterior's."""

    @abstractmethod
    def joined(self, draws: ModelClass, model: ModelClass) -> ModelClass:
        """`draws`, followed by a class of one `model`."""

    @abstractmethod
    def model_at(self, name: str, parameters: object) -> ModelClass:
        """The class of the one model with these parameters, which `name` calls them in errors.

        A model outside this class is refused. Callers rely on that: they offer it to the adversary
        of a lower bound, and run no misfit test against it.
        """

    @abstractmethod
    def template(self) -> ModelClass:
        """One model, from which runs learn the shape, names and units of the policies."""

    @abstractmethod
    def summary(self, posterior: Posterior) -> dict[str, Array]:
        """The posterior's parameters by name, for `Agent.posterior`."""

    def with_mean(self, posterior: Posterior, draws: ModelClass) -> ModelClass:
        """`draws`, followed by the posterior's mean model."""
        return self.joined(draws, self.mean_model(posterior))

    def contenders(self, posterior: Posterior, key: Key[Array, ""], count: int) -> Contenders:
        """From `count` fresh draws. By default, each draw is a contender by itself."""
        draws = self.drawn(posterior, key, count)
        return Contenders(self.with_mean(posterior, draws), jnp.full(count, 1 / count))

    def upper_quantiles(
        self, posterior: Posterior, tail: Float[Array, ""]
    ) -> Float[Array, " policies"]:
        """For each fixed policy, the value that it exceeds with posterior probability `tail`."""
        raise ValueError(f"A {type(self).__name__} has no quantiles. Use ThompsonSampling.")

    def rows(self, posterior: Posterior, key: Key[Array, ""] | None) -> Rows | None:
        """For MDPs, what the posterior says of each state and action."""
        return None

    def greedy_policy(self, posterior: Posterior, key: Key[Array, ""]) -> Policy | None:
        """For MDPs, the mean model's best policy, if draws are not to break its ties."""
        return None

    def arm_features(self) -> Float[Tensor, "arms d"] | None:
        """The arms' features, if the posterior is a normal law of the theta that they multiply."""
        return None

    def is_one_model(self, shapes: list[tuple[int, ...]]) -> bool:
        """Whether arrays of these shapes are one model's parameters, and not a batch of them."""
        return len(shapes[0]) == 1

    def split_references(self, name: str, given: object) -> tuple[tuple[int, ...], list[PyTree]]:
        """Returns a batch's shape, and each model's parameters. All arrays lead with that shape."""
        arrays = _as_arrays(name, in_order(name, given, "parameters", self.parameter_names()))
        shapes = [leaf.shape for leaf in jax.tree.leaves(arrays)] or [()]
        for rank in range(min(map(len, shapes)) + 1):
            batches = {shape[:rank] for shape in shapes}
            if len(batches) == 1 and self.is_one_model([shape[rank:] for shape in shapes]):
                (batch,) = batches
                return batch, [jax.tree.map(itemgetter(at), arrays) for at in np.ndindex(batch)]
        return (), [arrays]  # `model_at` says what is wrong with it

    def parameter_names(self) -> tuple[str, ...] | None:
        """The names of one model's parameters, by which those in a pandas object are read."""
        return None

    def region(self) -> Region | None:
        """The set of all its models' means, if the DEC of that whole set can be solved."""
        return None

    def mdp_space(self) -> MDPSpace | None:
        """The class of all MDPs in which this one lies, if there is one. It runs outside JAX."""
        return None

    def mean_parameters(self, posterior: Posterior) -> Float[Array, " parameters"] | None:
        """The posterior's mean as a point of `region`, if there is one."""
        return None

    def effective_sample_size(self, posterior: Posterior) -> Float[Array, ""] | None:
        """How many independent draws the posterior's weights are worth. None if it is exact."""
        return None

    def is_empty(self, posterior: Posterior) -> Array:
        """Whether the data have ruled out every model."""
        return jnp.bool_(False)

    def hedge(self) -> Hedge[Posterior] | None:
        """A flat prior to keep beside this one, if there is a flatter one. It runs outside JAX."""
        return None

    def misfit_test(self) -> MisfitTest | None:
        """The test of the whole class against the data, or None if it has none."""
        return None

    def certifier(self) -> Certifier | None:
        """What bounds a run's regret over the whole class, if anything can. It runs outside JAX."""
        return None

    def draws(self, size: int, seed: int = 0) -> ModelClass:
        """Draw a finite class from the prior.

        Args:
            size: How many models to draw.
            seed: Decides the draws.

        Returns:
            A finite class. Whatever is computed from it describes that sample alone.

        Example:
            >>> import jaxdec as jd
            >>> jd.models.beta_bernoulli([1, 1], [1, 1]).draws(20, seed=1).values.shape
            (20, 2)
        """
        size = checks.integer("size", size, least=1)
        seed = checks.integer("seed", seed, most=_LARGEST_SEED)
        self._require_room(size)
        return as_sample(
            self._finite(np.full(size, seed, np.uint32), np.arange(size, dtype=np.uint32))
        )

    def truths(self, seeds: ArrayLike) -> ModelClass:
        """Look up the truths that `jd.run` draws from this class.

        Args:
            seeds: The seeds' numbers, such as `runs.seeds`.

        Returns:
            A finite class with one model for each seed.

        Example:
            >>> import jaxdec as jd
            >>> arms = jd.models.beta_bernoulli([1, 1], [1, 1])
            >>> bool((arms.truths([3, 7]).values[1] == arms.truths([7]).values[0]).all())
            True
        """
        numbers = checks.integers(
            "seeds", checks.array("seeds", seeds, "seeds"), most=_LARGEST_SEED
        )
        self._require_room(len(numbers))
        return self._finite(numbers.astype(np.uint32), np.full(len(numbers), _TRUTH_KEY_NUMBER))

    def named(self, policy_names: object) -> Self:
        """A copy with these names for its policies."""
        count = self.template().shape[1]
        return self.replace(policy_names=checked_names("policy_names", policy_names, count))

    def _require_room(self, count: int) -> None:
        keys = jax.ShapeDtypeStruct((count,), np.uint32)
        with double_precision():
            layout = jax.tree.leaves(_drawn_from_prior.eval_shape(self, keys, keys))
        size = 4 * 8.0 * sum(leaf.size for leaf in layout)
        checks.memory(f"Drawing {count:,} models", size, "Draw fewer.")

    def _finite(self, seeds: np.ndarray, numbers: np.ndarray) -> ModelClass:
        with double_precision():
            models = jax.tree.map(np.asarray, _drawn_from_prior(self, seeds, numbers))
        return models.replace(policy_names=self.policy_names)


def _as_arrays(name: str, parameters: PyTree) -> PyTree:
    """Each rectangular list becomes one array, so that its first axis can be a batch."""

    def convert(node: object) -> PyTree:
        try:
            return checks.array(name, node)
        except ValueError:
            if not isinstance(node, list):
                raise
            return [_as_arrays(name, entry) for entry in node]

    return jax.tree.map(convert, parameters, is_leaf=lambda node: isinstance(node, list))


@jax.jit
def _drawn_from_prior(models: ContinuousClass, seeds: Array, numbers: Array) -> ModelClass:
    def key_of(seed: Array, number: Array) -> Key[Array, ""]:
        return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), number)

    return models.drawn_from_prior(jax.vmap(key_of)(seeds, numbers))
