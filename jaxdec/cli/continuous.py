"""Continuous classes on the command line: their priors, references and samples."""

import sys

import numpy as np
from jaxtyping import Float

from jaxdec.cli.options import numbers
from jaxdec.core import checks
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.bandits.bernoulli import checked_counts
from jaxdec.models.continuous.beta import BetaBernoulli
from jaxdec.models.continuous.counts import fit_beta_prior, weak_beta_prior
from jaxdec.models.continuous.dirichlet import DirichletMDP
from jaxdec.models.continuous.linear import LinearGaussian

# The range of a prior's successes, and of its failures.
_MIN_COUNT = 1e-6
_MAX_COUNT = 1e11


def posterior_counts(
    name: str, prior: object, successes: object, trials: object
) -> dict[str, Float[np.ndarray, " arms"]]:
    """Returns `beta_bernoulli`'s alpha and beta after the counts. `name` is the prior's option."""
    won, tried = checked_counts(successes, trials)
    alpha, beta = chosen_prior(name, prior, won, tried)
    return {"alpha": alpha + won, "beta": beta + (tried - won)}


def chosen_prior(
    name: str,
    prior: object,
    successes: Float[np.ndarray, " arms"],
    trials: Float[np.ndarray, " arms"],
) -> tuple[float, float]:
    """Returns the alpha and beta that the option `name` stands for, given valid counts."""
    if not isinstance(prior, str) or prior not in ("fit", "weak"):
        return _two_counts(name, prior)
    if prior == "weak":
        return weak_beta_prior(successes, trials)
    try:
        alpha, beta, caveat = fit_beta_prior(successes, trials)
    except ValueError as obstacle:
        raise ValueError(f"{obstacle} Give {name} two numbers instead.") from None
    print(
        f"Fitted the prior Beta({alpha:.4g}, {beta:.4g}) to {len(trials):,} arms. Its mean is "
        f"{alpha / (alpha + beta):.3g}, and it weighs as much as {alpha + beta:,.1f} trials. "
        f"{caveat}".rstrip(),
        file=sys.stderr,
    )
    return alpha, beta


def reference_parameters(text: str | None, models: ContinuousClass) -> Float[np.ndarray, "..."]:
    """Returns the parameters of the model that --reference stands for."""
    mean = _mean_parameters(models)
    if text in (None, "mean"):
        return mean
    try:
        return np.reshape(numbers("--reference", [str(text)]), mean.shape)
    except ValueError:
        raise ValueError(
            f"--reference is {text!r}, but a continuous class takes 'mean', or one model's "
            f"{mean.size} parameters separated by commas."
        ) from None


def is_mdp_space(models: ModelClass | ContinuousClass) -> bool:
    """Returns whether this is a continuous class of MDPs, whose DEC is over all policies."""
    return isinstance(models, ContinuousClass) and models.mdp_space() is not None


def described(models: ContinuousClass) -> str:
    """Returns the words that open a command's output."""
    if (space := models.mdp_space()) is None:
        return f"A continuous class, {models.template().shape[1]:,} policies"
    size = "{1:,} states, {2:,} actions and {0:,} steps".format(*space.centre.layout)
    return f"{'Every MDP' if space.is_whole else 'A continuous class of MDPs'} with {size}"


def finite_class(models: ModelClass | ContinuousClass, needed_by: str) -> ModelClass:
    """Returns `models` if it is finite, and otherwise raises an error that names a remedy."""
    if not isinstance(models, ContinuousClass):
        return models
    remedy = "Add --size 1000 to measure a sample of it."
    if not models.holds_its_draws:
        remedy = "Give a file of some MDPs."
    elif models.template().structure().has_unbounded_values:
        remedy = "Give a table of some models' means, scaled into [0, 1], with --sigma."
    raise ValueError(f"{needed_by} needs a finite class, but this one is continuous. {remedy}")


def _two_counts(name: str, prior: object) -> tuple[float, float]:
    try:
        given = numbers(name, [prior]) if isinstance(prior, str) else prior
        alpha, beta = checks.array(name, given, "counts")
    except ValueError:
        alpha = beta = np.nan
    if not all(_MIN_COUNT <= count <= _MAX_COUNT for count in (alpha, beta)):
        example = "1,1" if name.startswith("--") else "[1, 1]"
        raise ValueError(
            f"{name} is {prior!r:.60}, but must be 'fit', 'weak', or two numbers from 1e-6 to "
            f"1e11: the prior's successes and failures, such as {example}."
        )
    return alpha, beta


def _mean_parameters(models: ContinuousClass) -> Float[np.ndarray, "..."]:
    if isinstance(models, BetaBernoulli):
        return np.asarray(models.alpha / (models.alpha + models.beta))
    if isinstance(models, LinearGaussian):
        return np.asarray(models.mean)
    assert isinstance(models, DirichletMDP)
    return np.asarray(models.counts / models.counts.sum(axis=-1, keepdims=True))
