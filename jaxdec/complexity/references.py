"""Choosing references among the models, and writing them as weights."""

import numpy as np
from jaxtyping import Float, Int

from jaxdec.models.arguments import model_number
from jaxdec.models.base import ModelClass


def point_masses(
    numbers: int | Int[np.ndarray, " *chosen"], size: int
) -> Float[np.ndarray, "*chosen models"]:
    """Returns, for each of `numbers`, the weights that pick that one of `size` models."""
    return (np.asarray(numbers)[..., None] == np.arange(size)).astype(float)


def evenly_spaced(size: int, count: int) -> Int[np.ndarray, " chosen"]:
    """Returns at most `count` of the numbers below `size`, with the first and the last."""
    return np.linspace(0, size - 1, min(count, size)).round().astype(int)


def reference_numbers(
    reference: int | str | None, models: ModelClass
) -> Int[np.ndarray, " references"]:
    """Returns the number of the model named by `reference`, or of every model if it is None."""
    if reference is None:
        return np.arange(len(models))
    return np.array([model_number("reference", reference, models)])
