"""The warnings that the eager layer raises."""

import inspect
import warnings
from pathlib import Path

import numpy as np


class ConvergenceWarning(UserWarning):
    """A bracket is wider than was asked for. It still contains the true value."""


class RuledOutWarning(UserWarning):
    """A seed stopped, because every model ruled out what it observed."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the caller's own line."""
    package = Path(__file__).parents[1]
    frame, level = inspect.currentframe(), 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_if_unconverged(converged: np.ndarray, gaps: np.ndarray) -> None:
    missed = ~np.asarray(converged)
    if missed.any():
        warn(
            f"{missed.sum()} of {missed.size} brackets missed the accuracy asked for; the widest "
            f"spans {np.asarray(gaps)[missed].max():.3g}. They still hold, and `converged` marks "
            "them. Raise max_steps, atol or rtol, or try another solver. If the goal is model "
            "estimation, too many trajectories to list also widen a bracket.",
            ConvergenceWarning,
        )
