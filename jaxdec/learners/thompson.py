"""Thompson sampling."""

from dataclasses import KW_ONLY, field
from typing import Any, NamedTuple

from jax import Array

from jaxdec.core import checks
from jaxdec.core.arithmetic import weighted_sum
from jaxdec.estimators import Estimator, Vovk
from jaxdec.learners.base import Decision, Learner, prior_weights
from jaxdec.models.base import Feedback, ModelClass


class _Context(NamedTuple):
    models: ModelClass
    greedy: Array  # [N, K]: uniform over each model's best policies


class ThompsonSampling(Learner):
    """Draw a model from the posterior and play its best policy, breaking ties at random.

    `p` is the exact law of that policy. By default the posterior is the exact one.
    """

    _: KW_ONLY
    estimator: Estimator = field(default_factory=Vovk)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.instance("estimator", self.estimator, Estimator, "one such as jd.estimators.Vovk()")

    def prepare(self, models: ModelClass, rounds: Any = None) -> _Context:
        models = models.prepare()
        values = models.policy_values()
        best = (values == values.max(axis=1, keepdims=True)).astype(values.dtype)
        return _Context(models, best / best.sum(axis=1, keepdims=True))

    def init(self, context: _Context, prior: Array | None = None) -> Any:
        return self.estimator.init(context.models, prior_weights(context.models, prior))

    def act(self, context: _Context, state: Any) -> tuple[Decision, Any]:
        p = weighted_sum(self.posterior(state), context.greedy)
        return Decision(p, p), state

    def update(self, context: _Context, state: Any, policy: Array, feedback: Feedback) -> Any:
        return self.estimator.update(context.models, state, policy, feedback)

    def posterior(self, state: Any) -> Array:
        return self.estimator.weights(state)

    def estimation_error(self, context: _Context, state: Any, truth: ModelClass) -> Array:
        return truth.rl_divergence(context.models, self.posterior(state), mixture=False)[0]
