"""Learning goals: how to build the game, and how to score its output."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot, relative_rounding
from jaxdec.core.bits import extremes
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.core.struct import Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.facts import StatesFacts, fact, overrides
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.solvers.game import Game, MatrixGame


class RepresentationTerms(NamedTuple):
    """The bound (factor * dimension(gamma / divisor) + offset) / gamma on a worst-case DEC."""

    factor: float
    offset: float
    divisor: float


class Goal(Struct, StatesFacts, ABC):
    r"""The base class of goals, whose score is the largest of several linear criteria.

    In model :math:`M`, the score, or sub-optimality, of a distribution :math:`q` over outputs is

    .. math:: \mathrm{SubOpt}_M(q) = \max_j \sum_o q_o \, \ell_M(j, o).

    A subclass needs only `losses`, which returns :math:`\ell`. It is a frozen dataclass and a
    pytree, so list its parameters as annotated fields. The default `game` forms the whole matrix of
    payoffs. For a large game, override it to return a `jd.pure.Game`.

    Bounds and fast paths rest on the facts `scores_value_gaps`, `policy_count_rate` and
    `representation_terms`. A subclass that overrides a method which a fact may rest on loses that
    fact, unless it states the fact again.

    Attributes:
        separate_output: False if the learner is judged on what it plays, as in regret. The outputs
            are then the policies. True if it explores freely with one distribution and recommends
            with another, as in PAC learning.
        observes_rewards: False if the goal's decision class shows no rewards. E2D's default rates
            follow from it.
        in_reward_units: Whether the scores are differences of values, which plots rescale.
        seeks_best_policy: Whether the outputs are policies, of which higher values are better.
            Learners that only compare values, such as UCB, serve no other goal.
        outputs_model_weights: Whether the output is weights on the models, which runs and agents
            then project to one model.

    Example:
        This goal asks whether the first arm pays more than a half.

        >>> import jaxdec as jd
        >>> import numpy as np
        >>> class AboveHalf(jd.goals.Goal):
        ...     separate_output = True
        ...
        ...     def losses(self, models, truths):
        ...         lead = truths.policy_values()[:, 0] - 0.5
        ...         return (lead[:, None] * np.array([1, -1])).clip(0)[:, None]
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> print(jd.dec(models, gamma=1, reference=0, goal=AboveHalf()).output.round(3))
        [0.033 0.967]
    """

    separate_output: ClassVar[bool] = False
    observes_rewards: ClassVar[bool] = True
    in_reward_units: ClassVar[bool] = True
    seeks_best_policy: ClassVar[bool] = False
    outputs_model_weights: ClassVar[bool] = False

    @abstractmethod
    def losses(
        self, models: ModelClass, truths: ModelClass
    ) -> Float[Array, "truths criteria outputs"]:
        """Returns each criterion's loss at each pure output, under each truth.

        Args:
            models: The learner's class, as `decision_class` returned it.
            truths: The models under which to score the outputs. They may lie outside `models`.

        Returns:
            A JAX array of shape `[len(truths), criteria, outputs]`.
        """

    def decision_class(self, models: ModelClass) -> ModelClass:
        """Returns the class over this goal's decisions, such as pairs of policies.

        It runs once, outside JAX, and may refuse a class that the goal cannot score.

        Args:
            models: The class that the user gave.

        Returns:
            The class that the learner plays in. By default it is `models`.
        """
        return models

    def prepare(self, models: ModelClass) -> PyTree:
        """Computes, once for a class, the tables from which `game` is built.

        Args:
            models: The decision class.

        Returns:
            Any pytree. By default it is `losses(models, models)`.
        """
        source, meaning = method_name(self, "losses"), "a loss for each truth, criterion and output"
        losses, (size, policies) = self.losses(models, models), models.shape
        checked_shape(source, losses, (size, None, None), meaning)
        if losses.shape[2] != policies and not self.separate_output and self.uses_default_game():
            raise ValueError(
                f"{source} has {losses.shape[2]} outputs, but the class has {policies} "
                "policies. If the outputs are not the policies, set separate_output = True."
            )
        return losses

    def lower_tables(self, tables: PyTree) -> PyTree:
        """Returns tables that bound the losses from below, where `tables` bound them from above.

        Args:
            tables: What `prepare` returned.

        Returns:
            Tables of the same form, or None if `tables` are exact.
        """
        return None

    def largest_loss(self, tables: PyTree) -> Float[Array, ""]:
        """Returns a bound on the absolute value of a loss.

        Args:
            tables: What `prepare` returned.

        Returns:
            One number, from which brackets work out their allowance for rounding.
        """
        return jnp.abs(tables).max()

    def game(self, tables: PyTree, penalty: Float[Array, "models policies"]) -> Game:
        """Builds the game whose value is the goal's DEC.

        Args:
            tables: What `prepare` returned.
            penalty: Gamma times each model's divergence from the reference, under each policy.

        Returns:
            A game whose first simplex is what to play. Each model has as many rows as any other,
            one model after another.
        """
        size, criteria, outputs = tables.shape
        policies = penalty.shape[1]
        if not self.separate_output:
            return MatrixGame((tables - penalty[:, None]).reshape(-1, policies))
        explore = jnp.broadcast_to(-penalty[:, None], (size, criteria, policies))
        payoff = jnp.concatenate([explore, tables], axis=-1).reshape(size * criteria, -1)
        return MatrixGame(payoff, blocks=(policies, outputs))

    def output(self, x: Float[Array, " columns"], policies: int) -> Float[Array, "..."]:
        """Returns the recommendation within the minimiser's strategy.

        Args:
            x: The strategy, with its simplices end to end.
            policies: The number of policies, which is the size of the first simplex.

        Returns:
            What results report as `output`.
        """
        return x[policies:] if self.separate_output else x

    def suboptimality(
        self, losses: Float[Array, "1 criteria outputs"], output: Float[Array, "..."]
    ) -> Float[Array, ""]:
        """Scores an output under one truth.

        Args:
            losses: What `losses` returned for a class of that one model.
            output: A recommendation, in the form that `output` returns.

        Returns:
            The largest of the criteria's expected losses.
        """
        return dot(losses[0], output).max()

    def best_outputs(self, models: ModelClass) -> tuple[Int[Array, "models ..."], int]:
        """Finds the pure output that is best for each model.

        Args:
            models: The decision class.

        Returns:
            The number of each model's best output, and how many pure outputs there are.
        """
        worst = self.losses(models, models).max(axis=1)
        rounding = relative_rounding(models.value_roundings(), worst.dtype)
        return jnp.argmax(worst <= worst.min(axis=1, keepdims=True) + rounding, 1), worst.shape[1]

    def uses_default_game(self) -> bool:
        """Returns whether `game` is the base class's, whose payoffs are read from the tables."""
        return not overrides(type(self), Goal, ["game"])

    def planning_rewards(self) -> Float[Tensor, "rewards ..."] | None:
        """Returns the rewards for each of which the output holds a plan, if it holds plans."""
        return None

    def comparisons_per_value(self, models: ModelClass) -> int:
        """Returns about how many times larger the goal's tables are than the class's values."""
        return 1

    @fact
    def scores_value_gaps(self) -> bool:
        """Returns whether a policy's loss is the best value less its own, in the default game.

        A large bandit class is then streamed, and "rank of the values" bounds the worst case.
        """
        return False

    @fact
    def has_stable_losses(self) -> bool:
        """Returns whether no payoff's loss moves by more than twice what the class's numbers do.

        Those numbers are its values, win rates or total variations, which lie in [0, 1].
        """
        return False

    @fact
    def policy_count_rate(self, models: ModelClass, divergence: str, mixture: bool) -> float:
        """Returns a c, set by the number of policies, for which no DEC exceeds c / gamma.

        `models` is the decision class.
        """
        return math.inf

    @fact
    def representation_terms(self, mdps: TabularMDP, constant: int) -> RepresentationTerms | None:
        """Returns how a decouplable representation bounds the DEC, if that has been proved.

        `constant` is the representation's L. Unless the goal `scores_value_gaps`, the
        representation must be strong.
        """
        return None


def checked_goal(goal: object) -> Goal:
    checks.instance("goal", goal, Goal, "a goal such as jd.goals.Regret()")
    assert isinstance(goal, Goal)
    return goal


class ExploringGame(Game):
    """A game with a row for each model and criterion, whose first columns are for exploring.

    Those columns, one for each policy, pay minus the penalty. The others pay the output's loss.

    Attributes:
        penalty: Gamma times each model's divergence from the reference.
        largest_loss: No loss is negative, or larger than this.
    """

    penalty: Float[Array, "models policies"]
    largest_loss: Float[Array, ""]

    @property
    @abstractmethod
    def criteria(self) -> int: ...

    @abstractmethod
    def losses_of(self, output: Float[Array, " outputs"]) -> Float[Array, "models criteria"]:
        """Returns each row's loss, for the output's simplices end to end."""

    @abstractmethod
    def losses_under(self, nu: Float[Array, "models criteria"]) -> Float[Array, " outputs"]:
        """Returns each pure output's loss, averaged over the rows with the weights `nu`."""

    @abstractmethod
    def chosen_losses(
        self,
        models: Int[Array, " height"],
        criteria: Int[Array, " height"],
        outputs: Int[Array, " width"],
    ) -> Float[Array, "height width"]:
        """Returns the losses at `outputs` of the rows that pair `models` with `criteria`."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.penalty) * self.criteria, sum(self.blocks or ())

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        explore, output = jnp.split(x, self.penalty.shape[1:])
        return (self.losses_of(output) - dot(self.penalty, explore)[:, None]).ravel()

    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        nu = nu.reshape(-1, self.criteria)
        return jnp.concatenate([-dot(nu.sum(axis=1), self.penalty), self.losses_under(nu)])

    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        least, most = extremes(self.penalty)
        return jnp.minimum(-most, 0), jnp.maximum(-least, self.largest_loss)

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        models, criteria = jnp.divmod(indices, self.criteria)
        outputs = jnp.arange(self.shape[1] - self.penalty.shape[1])
        return jnp.hstack([-self.penalty[models], self.chosen_losses(models, criteria, outputs)])

    def submatrix(
        self, rows: Int[Array, " height"], columns: Int[Array, " width"]
    ) -> Float[Array, "height width"]:
        models, criteria = jnp.divmod(rows, self.criteria)
        outputs = columns - self.penalty.shape[1]
        losses = self.chosen_losses(models, criteria, jnp.maximum(outputs, 0))
        penalty = self.penalty[models[:, None], jnp.where(outputs < 0, columns, 0)]
        return jnp.where(outputs < 0, -penalty, losses)
