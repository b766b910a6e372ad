"""Bandits whose means are a user's function of each model's parameters."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree, Shaped

from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.snapshot import Snapshot, spaced_rows
from jaxdec.core.struct import SHARED, STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.base import Bandit, clipped, is_mean
from jaxdec.models.bandits.bernoulli import BernoulliBandit, BernoulliRewards
from jaxdec.models.bandits.gaussian import GaussianBandit, GaussianRewards, checked_sigma
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import map_chunks


class FunctionMeans(Bandit):
    """A bandit whose means are a function of each model's parameters."""

    parameters: PyTree
    function: Callable[[PyTree], Float[Array, " policies"]] = field(metadata=STATIC)

    def policy_values(self) -> Float[Array, "models policies"]:
        return clipped(self.unclipped_means())

    @property
    def shape(self) -> tuple[int, int]:
        # In float32, JAX would be left holding rounded copies of the function's arrays.
        with jax.enable_x64(True):
            return super().shape

    def unclipped_means(self) -> Float[Array, "models policies"]:
        parameters = jax.tree.map(jnp.asarray, self.parameters)
        dtype = jnp.result_type(float, *jax.tree.leaves(parameters))
        means = jax.vmap(lambda row: jnp.asarray(self.function(row)))(self.inputs(parameters))
        return means.astype(jnp.promote_types(dtype, jnp.float32))

    def inputs(self, parameters: PyTree) -> PyTree:
        """Returns the function's argument for each model."""
        return parameters


class FunctionBandit(FunctionMeans, BernoulliRewards):
    """A class of Bernoulli bandits whose means are a function of parameters, with no validation.

    It can be built inside JAX transformations. Elsewhere, use `jd.models.from_function`.

    Args:
        parameters: An array [N, ...], or a pytree of such arrays.
        function: A JAX function from one model's parameters to its K means, which are clipped to
            [0, 1]. A new function object compiles a new program.
        model_names, policy_names: A name for each model, and for each arm.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> jd.pure.FunctionBandit(np.array([[0.5, 1.0]]), lambda row: row**2).values.tolist()
        [[0.25, 1.0]]
    """

    def prepare(self) -> ModelClass:
        if self._can_be_tabulated(FunctionBandit):
            return BernoulliBandit(self.policy_values())
        return super().prepare()


class GaussianFunctionBandit(FunctionMeans, GaussianRewards):
    """A class of normal bandits whose means are a function of parameters, with no validation.

    It can be built inside JAX transformations. Elsewhere, use `jd.models.from_function`.

    Args:
        parameters, function: As in `FunctionBandit`.
        sigma: The standard deviation of every reward.
        model_names, policy_names: A name for each model, and for each arm.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> parameters = np.array([[0.5, 1.0]])
        >>> jd.pure.GaussianFunctionBandit(parameters, lambda row: row**2, 0.1).values.tolist()
        [[0.25, 1.0]]
    """

    sigma: float | Float[Tensor, ""] = field(metadata=SHARED)

    def prepare(self) -> ModelClass:
        if self._can_be_tabulated(GaussianFunctionBandit):
            return GaussianBandit(self.policy_values(), self.sigma)
        return super().prepare()


def from_function(
    parameters: PyTree,
    function: Callable[[PyTree], Float[Array, " policies"]],
    *,
    sigma: float | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> ModelClass:
    """Builds a class of bandits whose means are your function of each model's parameters.

    The class keeps only the parameters, and computes means as they are needed. With over 8,192
    models and over :math:`2^{22}` means, it is evaluated a chunk of models at a time. A DEC then
    needs no [N, K] array, and its bracket still holds for the whole class.

    Args:
        parameters: An array [N, ...], or a dict or tuple of such arrays. A list is read as the rows
            of one array if its entries can be stacked, and otherwise as a tuple.
        function: A JAX function from one model's parameters to its K means, in [0, 1]. Arrays that
            it reads are copied when the class is built, so later changes to them have no effect.
        sigma: The standard deviation of normal rewards, at least 1e-4. By default, rewards are
            Bernoulli.
        model_names, policy_names: A name for each model, and for each arm.

    Returns:
        The class of N models and K arms.

    Raises:
        TypeError: If `function` cannot be called.
        ValueError: If the arrays differ in length, or if `function` does not return a vector of
            means in [0, 1] for every model.

    Example:
        >>> import jaxdec as jd
        >>> import jax.numpy as jnp
        >>> def means(peak):
        ...     return 1 - jnp.abs(jnp.array([0.0, 0.5, 1.0]) - peak)
        >>> jd.models.from_function([0.25, 1.0], means).values.tolist()
        [[0.75, 0.75, 0.25], [0.0, 0.5, 1.0]]
    """
    if not callable(function):
        raise TypeError(
            f"function is a {type(function).__name__}, but must be a function of one model's "
            "parameters. The parameters come first."
        )
    arrays = checked_parameters(parameters)
    deviation = None if sigma is None else checked_sigma(sigma)
    with explaining_lists(parameters):
        function = Snapshot("function", function, spaced_rows(arrays))
        models: FunctionMeans = FunctionBandit(arrays, function)
        if deviation is not None:
            models = GaussianFunctionBandit(arrays, function, deviation)
        require_means("function", models)
    return models.named(model_names, policy_names)


def checked_parameters(parameters: object) -> PyTree:
    """Returns a user's parameters as NumPy arrays that each have a row for every model."""

    def checked(path: jax.tree_util.KeyPath, leaf: object) -> Shaped[np.ndarray, "models ..."]:
        name = "parameters" + jax.tree_util.keystr(path)
        values = checks.array(name, leaf, "..., models")
        # Whole numbers stay whole, so that they can index.
        return np.array(leaf) if np.asarray(leaf).dtype.kind in "biu" else values

    arrays = jax.tree.map_with_path(checked, parameters, is_leaf=_is_one_array)
    if len(sizes := {len(leaf) for leaf in jax.tree.leaves(arrays)}) != 1:
        raise ValueError(
            f"parameters has arrays of lengths {sorted(sizes)}, but each must have one row for "
            "each model. Let the function close over what all models share."
        )
    return arrays


def _is_one_array(node: object) -> bool:
    """A list is the rows of one array, unless it holds arrays that cannot be stacked."""
    if not isinstance(node, list):
        return node is None
    if not _holds_arrays(node):
        return True
    try:
        return np.asarray(node).dtype != object
    except ValueError:
        return False


def _holds_arrays(node: object) -> bool:
    return isinstance(node, list) and any(
        getattr(leaf, "ndim", 0) for leaf in jax.tree.leaves(node)
    )


@contextmanager
def explaining_lists(parameters: object) -> Iterator[None]:
    """If a function fails on `parameters`, say how a list of arrays in them was read."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        if not any(map(_holds_arrays, jax.tree.leaves(parameters, is_leaf=_is_one_array))):
            raise
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            "parameters has a list of arrays of one shape, which is read as one array with a row "
            "for each model. If they are separate parameters, pass a tuple. As it was read: "
            f"{error}"
        ) from error


@double_precision()
def require_means(name: str, models: FunctionMeans) -> None:
    """Refuses a function that does not give every model a vector of means in [0, 1]."""
    shape = jax.eval_shape(FunctionMeans.unclipped_means, models).shape[1:]
    if len(shape) != 1 or not shape[0]:
        raise ValueError(
            f"{name} returned shape {shape} for one model, but must return its means, [arms]."
        )
    arms = np.asarray(_bad_arms(models))
    if (arms >= 0).any():
        model = (arms >= 0).argmax()
        mean = models.take(np.array([model])).unclipped_means()[0, arms[model]]
        raise ValueError(
            f"{name} gives {mean:.12g} for arm {arms[model]} of model {model}, but a mean must "
            "lie in [0, 1]. Scale it, or pass it through jax.nn.sigmoid."
        )


@jax.jit
def _bad_arms(models: FunctionMeans) -> Int[Array, " models"]:
    """Returns each model's first arm that has no valid mean, or -1."""

    def first(part: FunctionMeans) -> Int[Array, " models"]:
        valid = is_mean(part.unclipped_means())
        return jnp.where(valid.all(axis=1), -1, valid.argmin(axis=1))

    return map_chunks(first, models)
