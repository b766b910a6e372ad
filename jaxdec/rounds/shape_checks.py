"""Checking what users' learners, environments and families return to a run or an agent.

These checks read shapes alone, while JAX traces, so they cost a round nothing.
"""

import math

import jax
import numpy as np
from jax import Array
from jaxtyping import Int, PyTree

from jaxdec.core.shapes import checked_pair, checked_shape, described, method_name
from jaxdec.estimators.base import Estimator
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback
from jaxdec.objectives.goals.base import Goal


def require_value_table(models: ModelClass) -> None:
    source, values = method_name(models, "policy_values"), jax.ShapeDtypeStruct(models.shape, float)
    checked_shape(source, values, (None, None), "a value for each model and policy")


def checked_decision(
    learner: Learner, acted: tuple[Decision, PyTree], policies: int | None
) -> tuple[Decision, PyTree]:
    """Returns what `learner.act` returned, if it is a decision over so many policies.

    If `policies` is None, the decision must bring its own.
    """
    source = method_name(learner, "act")
    decision, _ = checked_pair(source, acted, "a pair (decision, state)")
    if not isinstance(decision, Decision):
        raise ValueError(
            f"{source} returned {described(decision)} as its decision, but must return a "
            "jd.learners.Decision(p, output)."
        )
    if (policies is None) != (decision.policies is not None):
        raise ValueError(
            f"{source} returned a decision {'without' if policies is None else 'with'} policies of "
            "its own. It must have them on a prior over MDPs, and if the learner sets "
            "chooses_policies = True. Otherwise it must not."
        )
    policies = policies if decision.policies is None else len(decision.policies)
    meaning = f"a distribution over the class's {policies} policies"
    checked_shape(source, decision.p, (policies,), meaning, part="p")
    checked_shape(source, decision.output, (...,), "an array", part="output")
    for name in ("lower", "upper", "converged"):
        if (value := getattr(decision, name)) is not None:
            checked_shape(source, value, (), "one number", part=name)
    return acted


def require_scorable_output(learner: Learner, decision: Decision, losses: PyTree) -> None:
    """Refuses an output that does not fit `losses`, unless the goal scores it in its own way."""
    if type(learner.goal).suboptimality is Goal.suboptimality:
        source = method_name(learner, "act")
        meaning = f"a distribution over the outputs of the goal {type(learner.goal).__name__}"
        checked_shape(source, decision.output, losses.shape[-1:], meaning, part="output")


def checked_errors(learner: Learner, errors: Array, policies: int) -> Array:
    source = method_name(learner, "estimation_error")
    return checked_shape(source, errors, (policies,), "one error for each policy")


def update_name(learner: Learner) -> str:
    """Returns the methods that can be at fault for a wrong next state."""
    name, estimator = method_name(learner, "update"), getattr(learner, "estimator", None)
    if isinstance(estimator, Estimator):
        return f"{name}, with {method_name(estimator, 'update')},"
    return name


def checked_feedback(source: str, feedback: Feedback) -> Feedback:
    if not isinstance(feedback, Feedback):
        raise ValueError(
            f"{source} returned {described(feedback)}, but must return a "
            "jd.models.Feedback(observation, reward)."
        )
    return feedback


def require_fitting_reward(
    source: str, models: ModelClass, policy: Int[Array, ""], feedback: Feedback
) -> None:
    """Refuses rewards that would be broadcast against the class's means, instead of matching."""
    try:
        means = jax.eval_shape(lambda: models.mean_rewards(policy, feedback.observation))
    except NotImplementedError:
        return  # a family may leave it out, if its learners use only the full likelihood
    shape = getattr(means, "shape", ())
    if shape[:1] != (len(models),) or not (size := math.prod(shape[1:])):
        return
    if feedback.reward is None or np.size(feedback.reward) != size:
        meaning = f"rewards like one model's row of {method_name(models, 'mean_rewards')}"
        checked_shape(source, feedback.reward, shape[1:], meaning, part="reward")
