"""The words in which a result says what its bounds hold for."""

from jaxdec.models.base import ModelClass

FINITE_CLASS = "finite class"
LISTED_POLICIES = "listed policies"
ALL_POLICIES = "all policies"
ESTIMATES = "Monte Carlo estimates"


def coverage(models: ModelClass) -> str:
    """Returns what bounds cover that come from this class's own tables."""
    if models.replicates():
        return ESTIMATES
    return FINITE_CLASS if models.policy_list() is None else LISTED_POLICIES
