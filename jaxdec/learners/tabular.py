"""Learners for tabular MDPs, which plan once for each episode and list no policies."""

from dataclasses import KW_ONLY
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.core import checks
from jaxdec.estimators.base import Parameter
from jaxdec.learners.base import Learner
from jaxdec.learners.beliefs.base import View
from jaxdec.learners.beliefs.posterior import PosteriorView
from jaxdec.learners.decision import Decision, following
from jaxdec.learners.rule import Rule
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.rows import Rows, backward_induction, expected, of_step
from jaxdec.models.streams.base import Stream

# Gamma is the root of _GAMMA_SQUARED (1 + t / _GAMMA_ROUNDS) / horizon.
_GAMMA_SQUARED = 6
_GAMMA_ROUNDS = 1000
# The share of the prior's noise that a row keeps, however alike its own rewards have been.
_NOISE_FLOOR = 0.3


class _RowRule(Rule):
    """A rule that decides from what a prior over MDPs says of each state and action."""

    def decision_class(self, models: ModelClass) -> ModelClass:
        if self._belief is None:
            raise self._refusal()
        return super().decision_class(models)

    def on_continuous(self, models: ContinuousClass) -> Learner:
        if models.fixed_policies:
            raise self._refusal()
        return super().on_continuous(models)

    def on_stream(self, stream: Stream) -> Learner:
        raise self._refusal()

    def _refusal(self) -> ValueError:
        return ValueError(
            f"learner is a {type(self).__name__}, which needs a prior over MDPs. Pass "
            "jd.models.unknown_mdp(states, actions, horizon) as models, and one MDP as truth."
        )


def _read(view: View) -> tuple[Rows, Array]:
    """Returns the view's rows, and a key for ties."""
    seen, (searching, tying) = cast(PosteriorView, view), jax.random.split(view.key)
    rows = seen.models.rows(seen.posterior, searching)
    assert rows is not None
    return rows, tying


class TabularE2D(_RowRule):
    r"""E2D for a prior over MDPs: least expected regret, less gamma times information.

    The minimum is over all policies. It takes one dynamic programme for each episode, which plans
    in the posterior's mean MDP with the rewards :math:`m + \gamma_t I`. For a state and an action,
    :math:`m` is the mean reward, and :math:`I` is half the mean divergence between two draws from
    the posterior: squared Hellinger distance for the move, and squared error for the reward. With
    :math:`H` steps,

    .. math:: \gamma_t = \mathrm{scale} \cdot \sqrt{6 \, (1 + t / 1000) / H}.

    Two heuristic terms in :math:`I` make it return to rows whose rewards may have misled it. The
    posterior stands in for the DEC's adversary, so there is no bracket. A bound of order
    :math:`\sqrt T \log T` on the Bayesian regret is proved for `unknown_mdp` with `fit=False` and
    a given `reward_unit`, if it is not stationary. Nothing is proved for the other priors.

    Args:
        scale: The factor on gamma. Larger values explore more.
        doubt: The weight of one heuristic term, which suspects a row that has paid of being noisy.

    Example:
        >>> import jaxdec as jd
        >>> prior, lock = jd.models.unknown_mdp(2, 4, 4), jd.models.combination_lock_task(4)
        >>> runs = jd.run(jd.learners.TabularE2D(), prior, lock, rounds=100, seeds=4)
        >>> bool(runs.regret.max() < 30)
        True
    """

    _: KW_ONLY
    scale: Parameter = 1.0
    doubt: Parameter = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            scale=checks.parameter(_checked_weight, "scale", self.scale),
            doubt=checks.parameter(_checked_weight, "doubt", self.doubt),
        )

    def decide(self, view: View) -> Decision:
        rows, key = _read(view)
        growth = 1 + view.round / _GAMMA_ROUNDS
        gamma = self.scale * jnp.sqrt(_GAMMA_SQUARED * growth / rows.horizon)
        doubt = self.doubt * abs(rows.means) / (rows.weights + 1)
        suspicion = (doubt + _NOISE_FLOOR * rows.noise * (rows.visits > 0)) / rows.weights
        # The last step shows no move, so a bonus for one would never shrink.
        moves_on = jnp.arange(1, rows.horizon + 1)[:, None, None] < rows.horizon
        information = moves_on * rows.move_information() + rows.variances + suspicion
        rewards = rows.means + gamma * rows.inflations * information
        return following(rows.best_policy(rewards, key)).replace(gamma=gamma)


class UCBVI(_RowRule):
    r"""Optimistic value iteration, the usual baseline for tabular MDPs.

    It is from Azar, Osband and Munos, "Minimax Regret Bounds for Reinforcement Learning", in the
    form that experiments use. It plans with the observed frequencies and average rewards. A state
    and action that were tried :math:`n` times get the bonus

    .. math:: \mathrm{scale} \cdot \big(\sqrt{\mathrm{variance} / n} + 1 / n\big),

    where the variance is that of the reward and of the next state's value. One that was never
    tried is worth the most that the remaining steps could pay. The paper's bonus has logarithms and
    far larger constants, so its theorem does not cover this one.

    Of the prior it reads only the unit of reward, or the rewards if they are known. Give
    `unknown_mdp` a `reward_unit` for the textbook algorithm. Otherwise it shares the other
    learners' search for larger rewards.

    Args:
        scale: The factor on the bonus. Larger values explore more. The best one depends on the
            problem, and an array tries several.

    Example:
        >>> import jaxdec as jd
        >>> prior, lock = jd.models.unknown_mdp(2, 4, 4), jd.models.combination_lock_task(4)
        >>> runs = jd.run(jd.learners.UCBVI([0.1, 1]), prior, lock, rounds=100, seeds=4)
        >>> int(runs.regret[..., -1].mean(axis=1).argmin())
        0
    """

    scale: Parameter = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(scale=checks.parameter(_checked_weight, "scale", self.scale))

    def decide(self, view: View) -> Decision:
        rows, key = _read(view)
        horizon, moved = rows.horizon, rows.moves.sum(axis=-1)
        frequencies = rows.moves / moved.clip(1)[..., None]
        # Frequencies never lead to a state that was not seen, so a search goes by the posterior.
        transitions = jnp.where(rows.is_searching, rows.mean_transitions(), frequencies)

        def action_values(step: Array, later: Array) -> Array:
            visits, seen = of_step(rows.visits, step), of_step(frequencies, step)
            spread = expected(seen, later**2) - expected(seen, later) ** 2
            variances = of_step(rows.sample_variances, step) + spread.clip(0)
            bonus = self.scale * (jnp.sqrt(variances / visits.clip(1)) + 1 / visits.clip(1))
            is_known = jnp.isinf(of_step(rows.weights, step))
            bonus = jnp.where(is_known & (step == horizon - 1), 0, bonus)
            ahead = expected(of_step(transitions, step), later)
            ahead = jnp.where(of_step(moved, step) > 0, ahead, later.max())
            tried = of_step(rows.averages, step) + ahead + bonus
            untried = of_step(rows.inflations, step) * (horizon - step)
            return jnp.where((visits > 0) | is_known, tried, untried)

        most = jnp.maximum(rows.inflations.max(), rows.averages.max())
        ceilings = most * (horizon - jnp.arange(horizon))
        return following(backward_induction(action_values, rows.layout, key, ceilings))


def _checked_weight(name: str, weight: object) -> Parameter:
    values = checks.non_negative(name, weight)
    return checks.entries(name, values, values <= 1e12, "must be at most 1e12")
