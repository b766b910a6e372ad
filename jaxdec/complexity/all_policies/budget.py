"""Whether a call searches over all policies, and how much work it may spend on that."""

from dataclasses import dataclass

from jaxdec.core import checks

# In entries of the search's tables, of which one core computes 3e7 to 1e8 in a second.
_DEFAULT_WORK = 2e8
# However many games wait, each may use this share, so that the first ones close.
_MIN_SHARE = 1 / 16


@dataclass
class Budget:
    """The work that one call may do, in all its games. It is counted, so results repeat."""

    total: float
    spent: float = 0.0

    @classmethod
    def checked(cls, policies: object, search_budget: object) -> "Budget":
        """Validates both arguments."""
        if not (policies is None or isinstance(policies, str)):
            raise ValueError(
                f"policies must be 'listed' or 'all', but is a {type(policies).__name__}. To add "
                "policies to a class of MDPs, call its with_extra_policies."
            )
        if policies is not None:
            checks.choice("policies", policies, ("listed", "all"))
        if search_budget is None:
            return cls(_DEFAULT_WORK)
        if policies == "listed":
            raise ValueError(
                "search_budget limits the search over all policies, but policies is 'listed'. "
                "Leave one of them out."
            )
        return cls(checks.number("search_budget", search_budget, least=1))

    @property
    def left(self) -> float:
        return max(self.total - self.spent, 0)

    def share(self, games: int) -> float:
        """Returns what the next of so many games may use. What it leaves goes to the others."""
        return min(max(self.left / games, _MIN_SHARE * self.total), self.left)
