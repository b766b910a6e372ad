"""Generalised linear bandits."""

from collections.abc import Callable, Iterable
from dataclasses import field

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.core.snapshot import Snapshot, spaced_rows
from jaxdec.core.struct import SHARED
from jaxdec.core.types import Tensor
from jaxdec.models.axes import Axes
from jaxdec.models.bandits.gaussian import checked_sigma
from jaxdec.models.bandits.parametric import (
    FunctionBandit,
    FunctionMeans,
    GaussianFunctionBandit,
    require_means,
)
from jaxdec.models.base import ModelClass

Link = str | Callable[[Array], Array]


def _identity(scores: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    return scores


def _cloglog(scores: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    return -jnp.expm1(-jnp.exp(scores))


# Each inverse link, with its steepest slope.
LINKS: dict[str, tuple[Callable[[Array], Array], float]] = {
    "identity": (_identity, 1),
    "logistic": (jax.nn.sigmoid, 0.25),
    "probit": (jax.scipy.special.ndtr, 0.39895),
    "cloglog": (_cloglog, 0.36788),
}


class _Scores(FunctionMeans):
    """The mean of arm k in model n is `function(parameters[n] . features[k])`."""

    features: Float[Tensor, "policies dimensions"] = field(kw_only=True, metadata=SHARED)

    def inputs(
        self, parameters: Float[Array, "models dimensions"]
    ) -> Float[Array, "models policies"]:
        return dot(parameters, jnp.asarray(self.features).T)


class GLMBandit(_Scores, FunctionBandit):
    """A generalised linear bandit with Bernoulli rewards."""


class GaussianGLMBandit(_Scores, GaussianFunctionBandit):
    """A generalised linear bandit with normal rewards."""


def glm_bandit(
    thetas: ArrayLike,
    features: ArrayLike,
    link: Link,
    *,
    sigma: float | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> ModelClass:
    r"""Builds a class of generalised linear bandits.

    With the function :math:`g` that `link` names, the mean of arm k in model n is

    .. math:: f^n(k) = g(\langle \theta_n, x_k \rangle).

    The class keeps only the parameters. A large one is evaluated a chunk of models at a time.

    Args:
        thetas: Each model's parameters, [N, d].
        features: Each arm's features, [K, d].
        link: `"logistic"`, `"probit"`, `"cloglog"`, `"identity"`, or a JAX function from one
            model's K inner products to its means. Arrays that the function reads are copied when
            the class is built.
        sigma: As in `from_function`. By default, rewards are Bernoulli.
        model_names, policy_names: A name for each model, and for each arm.

    Returns:
        The class of N models and K arms.

    Raises:
        ValueError: If the shapes disagree, or if a mean lies outside [0, 1].

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.glm_bandit([[1.0], [-1.0]], [[0.0], [2.0]], "logistic")
        >>> models.values.round(2).tolist()
        [[0.5, 0.88], [0.5, 0.12]]
    """
    axes = Axes(models=model_names, arms=policy_names)
    thetas = axes.array("thetas", thetas, "models, dimensions")
    features = axes.array("features", features, "arms, dimensions")
    function: Callable[[Array], Array]
    if callable(link):
        function = Snapshot("link", link, spaced_rows(thetas) @ features.T)
    else:
        function = LINKS[checks.choice("link", link, list(LINKS))][0]
    models: _Scores = GLMBandit(thetas, function, features=features)
    if sigma is not None:
        models = GaussianGLMBandit(thetas, function, checked_sigma(sigma), features=features)
    require_means("link", models)
    return models.named(axes.labels["models"], axes.labels["arms"])
