"""Goals that compare a policy's value with the best one's."""

from typing import ClassVar

from jax import Array
from jaxtyping import Float

from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.models.base import ModelClass
from jaxdec.models.facts import depends_on
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.goals.base import Goal, RepresentationTerms

# A subclass that overrides any of these methods loses the facts below.
_DEFINITIONS = "losses", "prepare", "game", "lower_tables", "largest_loss", "best_outputs"


class Regret(Goal):
    r"""Earn as much as the best policy while learning. This is the default goal.

    The score of a distribution :math:`p` over the policies is its regret,

    .. math:: \mathrm{SubOpt}_M(p) = f^M(\pi_M) - \mathbb{E}_{\pi \sim p} f^M(\pi),

    where :math:`f^M` is the value in model :math:`M`, and :math:`\pi_M` is its best listed policy.
    The learner is judged on what it plays, so `output` is `p`. The coefficient is the DEC,
    Definition 1 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> print(jd.dec(models, gamma=1, reference=0, goal=jd.goals.Regret()).output.round(3))
        [0.817 0.183]
    """

    seeks_best_policy: ClassVar[bool] = True

    def decision_class(self, models: ModelClass) -> ModelClass:
        if missing := models.structure().missing_values:
            raise ValueError(f"goal {type(self).__name__} cannot score this class: {missing}.")
        return models

    def losses(self, models: ModelClass, truths: ModelClass) -> Float[Array, "truths 1 policies"]:
        """Returns each policy's regret under each truth, as the only criterion."""
        source, meaning = method_name(truths, "policy_values"), "a value for each model and policy"
        values = checked_shape(source, truths.policy_values(), (None, None), meaning)
        return (values.max(axis=1, keepdims=True) - values)[:, None]

    @depends_on(*_DEFINITIONS)
    def scores_value_gaps(self) -> bool:
        return True

    @depends_on(*_DEFINITIONS)
    def has_stable_losses(self) -> bool:
        return True

    @depends_on(*_DEFINITIONS)
    def representation_terms(self, mdps: TabularMDP, constant: int) -> RepresentationTerms:
        # Proposition 26 prints the divisor L, but its proof gives 6 L.
        return RepresentationTerms(6 * constant * mdps.horizon, 6 * mdps.horizon, 6 * constant)


class PAC(Regret):
    """Explore at no cost, and then recommend a distribution over the policies.

    PAC stands for "probably approximately correct". The score is that of `Regret`, but of the
    recommendation alone. `p` is how to explore, and `output`, of shape `[policies]`, is what to
    recommend. The coefficient is the PAC DEC, Definition 3 of Chen, Mei and Bai, "Unified
    Algorithms for RL with Decision-Estimation Coefficients".

    Example:
        The second arm tells these models apart, so it is explored although it is not recommended.

        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.1], [0.5, 0.6]])
        >>> solution = jd.dec(models, gamma=0.2, reference=0, goal=jd.goals.PAC())
        >>> print(solution.p.round(3), solution.output.round(3))
        [0. 1.] [0.929 0.071]
    """

    separate_output: ClassVar[bool] = True
