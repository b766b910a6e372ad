"""The warnings that the eager layer raises."""

import inspect
import warnings
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

_UNLISTED = "If the goal is model estimation, too many trajectories to list also widen a bracket."
_UNKNOWN_CAUSE = f"Raise max_steps, atol or rtol, or try another solver. {_UNLISTED}"
_OUT_OF_STEPS = "Steps ran out: raise max_steps, atol or rtol, or try another solver."
_STALLED = (
    "The solver stopped with steps to spare, as it does when rounding limits a bracket: raise atol "
    f"or rtol, or try another solver. {_UNLISTED}"
)
_MERGED = (
    "The episodes are too many to list, and their summaries lose some information. No solver can "
    "narrow that. A shorter horizon does, and in jd.dig_dec a larger rtol accepts it."
)
_UNBOUNDED = (
    "An infinite bracket comes of a payoff that is NaN or overflows, or of a weight below 2.3e-308 "
    "in a divergence that JAX differentiates: check your own functions, and rescale the inputs."
)


class ConvergenceWarning(UserWarning):
    """Warns that a certified bracket is wider than the accuracy asked for.

    The bracket still contains the true value, and the result's `converged` is false for it. A call
    warns once, however many of its games missed. The message gives the likely remedy, such as a
    larger `max_steps`, `atol` or `rtol`. The functions in `jd.pure` never warn.

    Example:
        One step of mirror descent is too few for this game, whose value is 0.2.

        >>> import jaxdec as jd
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     solution = jd.solve_game(
        ...         [[2, -1], [-1, 1]], solver="plain_mirror_descent", max_steps=1
        ...     )
        >>> any(warning.category is jd.ConvergenceWarning for warning in caught)
        True
        >>> print(solution.converged, solution.lower <= 0.2 <= solution.upper)
        False True
    """


class MisfitWarning(UserWarning):
    """Warns that the data reject every model of the learner's class.

    Play goes on. Regret is still exact, and brackets still hold for the games that were solved, but
    the learner's posterior and guarantees assume a truth in the class. Add models, or use a
    continuous class. The round that rejected is in `misfit_at`, of the runs or the agent.

    The test is anytime-valid: if the truth is in the class, a seed or an agent ever rejects with
    probability at most 0.001. An agent warns when it rejects. `jd.run` warns once, if so many seeds
    reject that false alarms would reach that number with probability at most 0.01. For
    `from_prior` the rate rests on a search for the likeliest model, and is not proved.

    Example:
        Both arms pay far more often than either model says.

        >>> import jaxdec as jd
        >>> import warnings
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> truth = jd.models.bernoulli_bandit([[0.95, 1.0]])
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     runs = jd.run(jd.learners.ThompsonSampling(), models, truth, rounds=100, seeds=4)
        >>> any(warning.category is jd.MisfitWarning for warning in caught)
        True
        >>> bool((runs.misfit_at > 0).all())
        True
    """


class RuledOutWarning(UserWarning):
    """Warns that a seed stopped, because its observation was impossible under every model.

    This happens when the truth lies outside the class. The other seeds go on. The result's
    `failed_at` holds the round at which each seed stopped, or -1, and a stopped seed's later rounds
    are NaN. To avoid it, use a class that gives every possible observation some probability.

    Example:
        Every model says that both arms always pay, but in truth they never do.

        >>> import jaxdec as jd
        >>> import warnings
        >>> models = jd.models.bernoulli_bandit([[1, 1], [1, 1]])
        >>> truth = jd.models.bernoulli_bandit([[0, 0]])
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     runs = jd.run(jd.learners.ThompsonSampling(), models, truth, rounds=100, seeds=4)
        >>> any(warning.category is jd.RuledOutWarning for warning in caught)
        True
        >>> runs.failed_at.tolist()
        [1, 1, 1, 1]
    """


def warn(message: str, category: type[Warning]) -> None:
    """Issues a warning that points at the user's line, outside this package."""
    package = Path(__file__).parents[1]
    frame, level = inspect.currentframe(), 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_if_unconverged(
    converged: Bool[np.ndarray, " *batch"],
    gaps: Float[np.ndarray, " *batch"],
    out_of_steps: Bool[np.ndarray, " *batch"] | None = None,
    *,
    is_merged: bool = False,
) -> None:
    """Warns once if any bracket is too wide, with advice for each cause.

    `out_of_steps` marks the solves that used all of `max_steps`, where that is known.
    """
    missed = ~np.asarray(converged)
    if not missed.any():
        return
    gaps = np.asarray(gaps)[missed]
    bounded = np.isfinite(gaps)
    if out_of_steps is None:
        causes = {_MERGED if is_merged else _UNKNOWN_CAUSE: bounded}
    else:
        spent = np.asarray(out_of_steps)[missed]
        causes = {
            _OUT_OF_STEPS: bounded & spent,
            _MERGED if is_merged else _STALLED: bounded & ~spent,
        }
    advice = [text for text, applies in (causes | {_UNBOUNDED: ~bounded}).items() if applies.any()]
    warn(
        f"{missed.sum()} of {missed.size} brackets missed the accuracy asked for; the widest spans "
        f"{gaps.max():.3g}. They still hold, and `converged` marks them. {' '.join(advice)}",
        ConvergenceWarning,
    )
