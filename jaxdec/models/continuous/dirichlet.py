"""Every tabular MDP with given rewards, under Dirichlet priors on its transitions."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Key
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import MAX_COUNT, MIN_COUNT, ContinuousClass, MDPSpace
from jaxdec.models.continuous.distributions import log_gamma_draws
from jaxdec.models.continuous.rows import Rows
from jaxdec.models.episodic.base import reward_table
from jaxdec.models.mdps import recursions
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.misfit.conjugate import DirichletTest, with_each_step
from jaxdec.models.records import Feedback

_ROUNDING = 1e-12  # in a total of rescaled rewards


class DirichletPosterior(NamedTuple):
    counts: Float[Array, "states actions states"]
    ruled_out: Array  # whether an episode did what the prior forbids


class DirichletMDP(ContinuousClass[DirichletPosterior]):
    """Each state and action leads to a next state whose law is drawn from a Dirichlet prior.

    Attributes:
        prior_mean: The prior's mean. It holds the initial law, the rewards and their scale.
    """

    counts: Float[Tensor, "states actions states"]
    prior_mean: TabularMDP

    fixed_policies: ClassVar[bool] = False

    def prior(self, key: Key[Array, ""]) -> DirichletPosterior:
        return DirichletPosterior(as_float(self.counts), jnp.bool_(False))

    def updated(
        self,
        posterior: DirichletPosterior,
        policy: Int[Array, ""],
        feedback: Feedback,
        key: Key[Array, ""],
        power: float = 1,
    ) -> DirichletPosterior:
        counts, (states, actions) = posterior.counts, feedback.observation
        size = len(counts)
        pairs = jax.nn.one_hot(states * counts.shape[1] + actions, counts.size // size, dtype=float)
        moves = dot(pairs[:-1].T, jax.nn.one_hot(states[1:], size, dtype=float))
        moves = moves.reshape(counts.shape).astype(counts.dtype)
        forbidden = ((moves > 0) & (counts == 0)).any()
        forbidden |= as_float(self.prior_mean.initial)[0, states[0]] == 0
        return DirichletPosterior(counts + power * moves, posterior.ruled_out | forbidden)

    def drawn(self, posterior: DirichletPosterior, key: Key[Array, ""], count: int) -> ModelClass:
        return self._planned(_drawn_transitions(posterior.counts, key, count))

    def drawn_from_prior(self, keys: Key[Array, " count"]) -> ModelClass:
        counts = as_float(self.counts)
        return self._planned(jax.lax.map(lambda key: _drawn_transitions(counts, key, 1)[0], keys))

    def mean_model(self, posterior: DirichletPosterior) -> ModelClass:
        mean = posterior.counts / posterior.counts.sum(axis=-1, keepdims=True)
        return self._planned(mean[None, None])

    def rows(self, posterior: DirichletPosterior, key: Key[Array, ""] | None) -> Rows:
        prior, rewards = as_float(self.counts)[None], reward_table(self.prior_mean)[0]
        moves = (posterior.counts - prior).round()
        means, nothing = (
            rewards / jnp.where(rewards.any(), rewards.max(), 1),
            jnp.zeros_like(rewards),
        )
        paid = means, nothing, means, nothing, nothing + jnp.inf, jnp.zeros(())
        seen = self.prior_mean.horizon, moves, prior, moves.sum(axis=-1)
        return Rows(*seen, *paid, nothing + 1, jnp.bool_(False))

    def joined(self, draws: ModelClass, model: ModelClass) -> ModelClass:
        assert isinstance(draws, TabularMDP) and isinstance(model, TabularMDP)
        transitions = jnp.concatenate([draws.transitions, model.transitions])
        return self._with(transitions, jnp.concatenate([draws.policies, model.policies]))

    def model_at(self, name: str, parameters: object) -> ModelClass:
        transitions = checks.array(name, parameters, "states, actions, states")
        checks.same_shape(name, transitions, "counts", np.asarray(self.counts))
        transitions = checks.distributions(name, transitions)
        is_allowed = (transitions == 0) | (np.asarray(self.counts) > 0)
        checks.entries(name, transitions, is_allowed, "must be zero, since its count forbids it")
        model = self.prior_mean.replace(transitions=transitions[None, None])
        scaled = np.asarray(model.rewards)
        forms = model.scale.for_planning(model.scale.offset + model.scale.unit * scaled)
        return model.with_policies(model.planner().optimal_policies([forms]))

    def is_one_model(self, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes[0]) == self.counts.ndim

    def template(self) -> ModelClass:
        return self.prior_mean

    def mdp_space(self) -> MDPSpace | None:
        # The mean model has every move that any model has, so no model's totals are larger.
        mean = self.prior_mean
        excess = mean.planner().largest_totals(np.asarray(mean.rewards)).max() - 1
        space = MDPSpace(mean, np.asarray(mean.transitions)[0, 0], False, max(float(excess), 0))
        return space if excess <= _ROUNDING else None

    def summary(self, posterior: DirichletPosterior) -> dict[str, Array]:
        return {"counts": posterior.counts}

    def is_empty(self, posterior: DirichletPosterior) -> Array:
        return posterior.ruled_out

    def misfit_test(self) -> DirichletTest:
        free = with_each_step(self.prior_mean, self.counts).free_model()
        assert free is not None
        return DirichletTest(free, self.counts)

    def _planned(self, transitions: Float[Array, "models 1 states actions states"]) -> TabularMDP:
        """These models, with each one's optimal policy as the list of policies."""
        known = self.prior_mean
        assert known.rewards is not None
        policies = recursions.optimal_policies(transitions, as_float(known.rewards), known.horizon)
        return self._with(transitions, policies)

    def _with(self, transitions: Array, policies: Array) -> TabularMDP:
        copies = self.prior_mean.take(jnp.zeros(len(transitions), jnp.int32))
        return copies.replace(transitions=transitions, policies=policies)


def _drawn_transitions(
    counts: Float[Array, "states actions states"], key: Key[Array, ""], count: int
) -> Float[Array, "count 1 states actions states"]:
    return jax.nn.softmax(log_gamma_draws(key, counts, count, below_one=True), axis=-1)[:, None]


def dirichlet_mdp(
    counts: ArrayLike, initial: ArrayLike, rewards: ArrayLike, horizon: int
) -> ContinuousClass:
    r"""Build the class of all episodic MDPs with given rewards, with Dirichlet priors.

    .. math:: P(\cdot \mid s, a) \sim \mathrm{Dirichlet}(n_{s, a, \cdot})

    The transitions are the same at every step, and their posterior is exact. There is no fixed list
    of policies. In each round a learner chooses among the optimal policies of that round's draws,
    and regret is measured against the best of all Markov policies. So `ThompsonSampling` is
    posterior sampling here (Osband, Russo and Van Roy, "(More) Efficient Reinforcement Learning via
    Posterior Sampling"). One model's parameters, as a `reference` or a `truth`, are its transitions
    [states, actions, states].

    Args:
        counts: [states, actions, next states]. The prior's counts, at most 1e12. A zero forbids
            that move, and any other count is at least 1e-6.
        initial: [states]. The law of the first state.
        rewards: [states, actions], or [steps, states, actions]. The known mean rewards. If some
            episode's total could leave [0, 1], they are shifted and scaled as by `tabular_mdp`
            with `rescale=True`, and `Runs.reward_scale` leads back to your units.
        horizon: The number of steps in an episode.

    Returns:
        A continuous class.

    Example:
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> rewards = [[0.1, 0.0], [0.0, 1.0]]
        >>> mdps = jd.models.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], rewards, horizon=3)
        >>> mdps.draws(5).transitions.shape
        (5, 1, 2, 2, 2)
    """
    counts = checks.array("counts", counts, "states, actions, states")
    if counts.shape[0] != counts.shape[2]:
        raise ValueError(
            f"counts has shape {counts.shape}, but must be [states, actions, states]. If the "
            "actions come first, pass counts.transpose(1, 0, 2)."
        )
    in_range = (counts == 0) | ((counts >= MIN_COUNT) & (counts <= MAX_COUNT))
    checks.entries("counts", counts, in_range, "must be zero, or lie in [1e-6, 1e12]")
    totals = counts.sum(axis=-1)
    checks.entries("The sum of counts", totals, totals > 0, "some next state must be possible")
    horizon = checks.integer("horizon", horizon, least=1)
    rewards, layout = checks.array("rewards", rewards), (horizon, *totals.shape)
    if rewards.shape not in (layout, layout[1:]):
        raise ValueError(
            f"rewards has shape {rewards.shape}, but must be {layout[1:]} for these states and "
            f"actions, or {layout} if it changes with the step."
        )
    initial = checks.array("initial", initial, "states")
    mean = (counts / totals[..., None])[None]
    model = tabular_mdp(mean, initial, rewards[None], horizon=horizon, rescale=True)
    if rewards.min() >= 0 and model.scale.unit + horizon * model.scale.offset <= 1:
        model = tabular_mdp(mean, initial, rewards[None], horizon=horizon)
    return DirichletMDP(counts, model.with_policies(model.policies[:1]))
