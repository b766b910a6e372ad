"""`check`: one call that tests a family or a learner."""

from jaxdec.contracts.family import check_family
from jaxdec.contracts.faults import Faults
from jaxdec.contracts.learner import check_learner
from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.user_code import follows_user_code
from jaxdec.learners.base import Learner
from jaxdec.models.arguments import checked_class
from jaxdec.models.bandits.bernoulli import bernoulli_bandit
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.streams.base import Stream
from jaxdec.rounds.arguments import LARGEST_SEED, checked_learner, first_setting

# Its numbers of models and arms differ, so that a swap of the two axes shows.
_DEFAULT_MEANS = [[0.7, 0.3, 0.5], [0.4, 0.6, 0.5], [0.2, 0.4, 0.8], [0.5, 0.9, 0.1]]
_MIN_SAMPLES = 1000
_MAX_SAMPLES = 10**6


@follows_user_code
def check(
    part: ModelClass | Learner,
    models: ModelClass | ContinuousClass | Stream | None = None,
    *,
    seed: int = 0,
    samples: int = 20_000,
    rounds: int = 20,
) -> None:
    """Tests a family or a learner of your own against what the package assumes of it.

    For a family, pass a small class of it whose models differ. The values must lie in [0, 1]. On up
    to five of its models, it then checks that:

    - Every required method traces under `jit`, and returns finite numbers of the right shape.
    - `take` and `prepare` keep the values, and `observation_laws`, if defined, gives distributions.
    - Both divergences are zero from a model to itself, and average correctly over their weights.
    - Under up to eight policies, the samples agree with both likelihoods, the mean rewards, the
      values, and both divergences, to single models and to a mixture.

    That agreement is tested by Monte Carlo, with empirical Bernstein bounds. A correct family fails
    with probability below 1e-9, if its rewards and their means lie in [0, 1]. For other rewards the
    bounds use the range of the draws, which is safe unless their tails are heavy. At the default
    `samples`, an error of 0.05 in a bandit's probability or mean shows, and a much smaller one may
    not. The values and divergences of a class with `replicates` are estimates, and are not compared
    with the samples. A family may decline `mixture=True`, by raising `NotImplementedError` or a
    `ValueError` that mentions "mixture".

    A learner plays the rounds of `jd.run`, and it is checked that:

    - Its methods trace under `jit`, and `act` and `update` under `vmap` too.
    - Its state keeps its structure, shapes and dtypes.
    - `p` and the posterior are distributions, and the output fits the goal.
    - A bracket, if there is one, is complete and has `lower <= upper`.

    To test an estimator, pass a learner that uses it. Passing is evidence, and not a proof.

    Args:
        part: A model class, or a learner. Of a batch of settings, the first is tested.
        models: For a learner, the class or the stream to play on. The default is a Bernoulli
            bandit with four models and three arms.
        seed: Decides which models and policies are tested, and all the draws.
        samples: For a family, how many rounds to draw from each model and policy, from 1,000 to
            1,000,000.
        rounds: For a learner, how many rounds to play.

    Returns:
        None, if no fault was found.

    Raises:
        ValueError: With a line for each broken method, which says how it is broken. Checks that
            rest on a broken method are left out, so mend it and call again.

    Example:
        >>> import jaxdec as jd
        >>> jd.check(jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]]))
        >>> class Doubled(jd.learners.Uniform):
        ...     def act(self, context, state):
        ...         decision, state = super().act(context, state)
        ...         return decision.replace(p=2 * decision.p), state
        >>> jd.check(Doubled())
        Traceback (most recent call last):
        ValueError: Doubled breaks its contract:
        - Doubled.act returned p with a sum of 2, but it must sum to one.
    """
    seed = checks.integer("seed", seed, most=LARGEST_SEED)
    samples = checks.integer("samples", samples, least=_MIN_SAMPLES, most=_MAX_SAMPLES)
    rounds, faults = checks.integer("rounds", rounds, least=1), Faults()
    if isinstance(part, Learner):
        checked_learner(part)
        given = bernoulli_bandit(_DEFAULT_MEANS) if models is None else models
        with double_precision(), faults.collected():
            check_learner(first_setting(part), given, faults, seed, rounds)
    else:
        example = "a model class or a learner (which may hold an estimator to test)"
        checks.instance("part", part, ModelClass, example)
        if models is not None:
            raise ValueError("models is only for a learner, and part is a class. Leave it out.")
        with double_precision(), faults.collected():
            check_family(checked_class("part", part), faults, seed, samples)
    faults.raise_if_any(part)
