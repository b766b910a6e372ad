"""What `run` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxdec.models.plausible.base import UNKEPT, Certifier
from jaxdec.objectives.goals.reward_free import reward_number
from jaxdec.results.guarantee import Guarantee
from jaxdec.results.recorder import UNTESTED

if TYPE_CHECKING:
    import pandas

_FRAME_COLUMNS = (
    "played",
    "reward",
    "regret",
    "suboptimality",
    "estimation_error",
    "lower",
    "upper",
    "duality_gap",
    "converged",
    "gamma",
    "effective_sample_size",
)


class Seeds(NamedTuple):
    """Seeds, with each one's truth and the prior's weight on it if the truth is in the class."""

    numbers: Int[np.ndarray, " seeds"]
    truths: Int[np.ndarray, " seeds"] | None
    truth_priors: Float[np.ndarray, " seeds"] | None

    def take(self, index: np.ndarray | slice) -> "Seeds":
        return Seeds._make(None if values is None else values[index] for values in self)

    @property
    def labels(self) -> np.ndarray:
        """One integer for each, which tells both the seed and its truth."""
        return self.numbers << 31 | (0 if self.truths is None else self.truths)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Runs:
    """What `jd.run` returns: one learner's runs, for every setting and seed.

    A field with a value for each round has shape [..., seeds, rounds], where the first axes are
    those of the learner's parameters. A field is None where it has no meaning, such as a bracket
    for a learner that solves no game.

    Attributes:
        learner: The learner, as text.
        parameters: Its numeric parameters by name, each with the batch's shape.
        seeds: The seeds, with shape [seeds].
        rounds: The numbers of the recorded rounds, counted from 1.
        truth: Each seed's model number, or None for a truth that the class does not list. A
            continuous class's `truths(seeds)` returns those that were drawn from it.
        regret: The cumulative regret against the truth's best listed policy, in expectation under
            each round's `p`. It is exact, given the history. Where rounds show no rewards, it is
            the sum of the goal's scores for the rounds' outputs. On a stream, it is against the
            best arm for each context.
        played: The number of the policy that was drawn. On a prior over MDPs it numbers that
            round's own policies, and regret is against the best of all policies.
        suboptimality: The goal's exact score for the average output so far. On a stream, it is
            the mean regret of a round so far, which for classification is the progressive loss.
        estimation_error: The round's mean divergence from the truth to the posterior, under `p`.
        lower: A certified lower bound on the round's DEC.
        upper: A certified upper bound on the round's DEC.
        duality_gap: The width of the widest bracket since the last recorded round. It is zero for
            a learner that solves no game.
        converged: Whether all those brackets were narrow enough.
        output: The average output over all rounds, with shape [..., seeds] and then the output's.
        failed_at: The round whose observation every model ruled out, or -1, with shape
            [..., seeds]. Later rounds hold NaN, and -1 in `played`.
        misfit_at: The round at which the data rejected every model of the class, or -1, with shape
            [..., seeds]. If the truth is in the class, a seed ever rejects with probability at most
            0.001. It is None if no test ran: the truth was given as one of the class's own, or the
            family has no test. See `jd.MisfitWarning`.
        p: If recorded, each round's distribution, with shape [..., seeds, rounds, policies].
        reward: If recorded, the reward that each round showed, summed over an episode's steps.
        posterior: If recorded, the weights on which each round's decision rested.
        gamma: If recorded, the gamma that the learner chose in each round.
        effective_sample_size: On a class from `from_prior`, how many independent draws the
            particles were worth in each round, given their weights and the copies among them.
        model_names: The models' names, if they have any.
        policy_names: The policies' names, if they have any.
        estimate: For model estimation, the number of the model into which `output` projects, with
            shape [..., seeds].
        estimate_error: That model's distance from the truth, under the worst policy. For MDPs
            whose trajectories are too many to list, this and `suboptimality` are upper bounds.
        policies: For MDPs, the tables [policies, steps, states, actions] to which everything here
            is relative.
        reward_class: For reward-free learning, the rewards that `plan` knows.
        reward_scale: What one unit of the goal's score is worth in your reward units.
        infosets: For a model-free learner, the labels of the groups that `posterior` runs over.
        bellman_complete: Whether those are Bellman complete, if their value functions are used.
        value_standard_error: For a Monte Carlo class, the largest standard error of a value. Every
            score and bracket then rests on estimates.
        covers: What the scores and the rounds' brackets hold for, as in `jd.Bracket`. On a stream
            it is "each context", and for `DigDEC` on long episodes "merged episodes". It is None
            for runs that were stored without it.
        unfinished_seeds: How many more seeds their directory is meant to hold. It is zero, unless
            they come from `jd.load` with `partial=True`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
        >>> runs.learner, runs.covers
        ('E2D(gamma=10, estimator=TemperedAggregation())', 'finite class')
        >>> runs.truth.tolist(), runs.played.shape
        ([0, 0, 0, 0], (4, 100))
    """

    learner: str
    parameters: dict[str, np.ndarray]
    seeds: Int[np.ndarray, " seeds"]
    rounds: Int[np.ndarray, " rounds"]
    regret: Float[np.ndarray, "*batch seeds rounds"]
    played: Int[np.ndarray, "*batch seeds rounds"]
    duality_gap: Float[np.ndarray, "*batch seeds rounds"]
    converged: Bool[np.ndarray, "*batch seeds rounds"]
    output: Float[np.ndarray, "..."]
    failed_at: Int[np.ndarray, "*batch seeds"]
    misfit_at: Int[np.ndarray, "*batch seeds"] | None = None
    truth: Int[np.ndarray, " seeds"] | None = None
    suboptimality: Float[np.ndarray, "*batch seeds rounds"] | None = None
    estimation_error: Float[np.ndarray, "*batch seeds rounds"] | None = None
    lower: Float[np.ndarray, "*batch seeds rounds"] | None = None
    upper: Float[np.ndarray, "*batch seeds rounds"] | None = None
    p: Float[np.ndarray, "*batch seeds rounds policies"] | None = None
    reward: Float[np.ndarray, "*batch seeds rounds"] | None = None
    posterior: Float[np.ndarray, "*batch seeds rounds models"] | None = None
    gamma: Float[np.ndarray, "*batch seeds rounds"] | None = None
    effective_sample_size: Float[np.ndarray, "*batch seeds rounds"] | None = None
    model_names: tuple[str, ...] | None = None
    policy_names: tuple[str, ...] | None = None
    estimate: Int[np.ndarray, "*batch seeds"] | None = None
    estimate_error: Float[np.ndarray, "*batch seeds"] | None = None
    policies: Float[np.ndarray, "policies ..."] | None = None
    reward_class: Float[np.ndarray, "rewards ..."] | None = None
    reward_scale: float = 1
    infosets: Int[np.ndarray, "..."] | None = None
    bellman_complete: bool | None = None
    value_standard_error: float | None = None
    covers: str | None = None
    unfinished_seeds: int = 0
    _absent: tuple[str, ...] = ()  # the other members of its sweep that have no finished seed
    _is_plain_array: bool = False
    _guarantee: Guarantee
    _certifier: Certifier = UNKEPT
    _tally: Float[np.ndarray, "*batch seeds entries"] | None = None

    def __repr__(self) -> str:
        size = f"{len(self.seeds)} seeds, {self.rounds[-1]} rounds"
        covers = "" if self.covers is None else f" (covers: {self.covers})"
        return f"<Runs of {self.learner}: {size}{covers}>"

    def regret_bound(self, delta: float = 0.05) -> Float[np.ndarray, "*batch seeds rounds"]:
        r"""Bounds the regret from above, with high probability, by the learner's own theorem.

        For `E2D`, the bound adds up the run's brackets:

        .. math::

            \mathrm{regret}_t \le \sum_{s \le t} \mathrm{upper}_s
            + \gamma C \log \frac{1}{\mathrm{prior}(\mathrm{truth})\, \delta}

        :math:`C` is the constant for the rates in use, which is 9.5 at the defaults. It comes from
        Theorem C.1 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
        Coefficients". For `TiltedE2D`, it holds for all rounds at once, with the hedged prior:

        .. math::

            \mathrm{regret}_t \le 10 \gamma_t \Big[ \log \frac{1}{w(\mathrm{truth})\, \delta}
            + \sum_{s \le t} \big( (e^{0.1 / \gamma_s} - 1) \Delta_s - I_s / 20 \big) \Big]

        Both show a rate, and are loose. `regret_certificate` is far tighter.

        Args:
            delta: The probability that the bound fails, for a given seed and round.

        Returns:
            The bound, with the shape of `regret`.

        Raises:
            ValueError: Naming the hypothesis that fails. The class must be finite, the prior must
                have weight on the truth, and the goal must be judged on what is played. `E2D` needs
                the divergence "rl" and Tempered Aggregation, whose rates are small enough.
                `TiltedE2D` needs rewards that are not normal.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
            >>> bool((runs.regret <= runs.regret_bound(0.05)).all())
            True
        """
        if not self._guarantee.covers_regret:
            raise ValueError(
                "The bound on regret needs a goal that is judged on what it plays, and this one "
                "explores freely. Use suboptimality_bound."
            )
        return self._guarantee.summed_bound(delta)

    def regret_certificate(self, delta: float = 0.05) -> Float[np.ndarray, "*batch seeds"]:
        r"""Bounds the last round's regret from above, for any learner, without reading the truth.

        It is the run's largest regret in any model that its data leave plausible:

        .. math::

            \max \{ \mathrm{regret}(M) : L(M) \ge \delta \, \mathbb{E}_{M' \sim w} L(M') \}

        :math:`L` is the likelihood, and :math:`w` is the prior with a tenth of its weight given to
        a flat one. It holds for every truth in the class, with batches, delays and floors too.

        Args:
            delta: The probability that a seed's certificate ever fails, however long it plays.

        Returns:
            The bound, with the shape and the units of `regret[..., -1]`. On `linear_gaussian` it is
            infinite while some arm's mean does not follow from those of the arms that were pulled.

        Raises:
            ValueError: Naming what is missing. The class must be finite, `beta_bernoulli` or
                `linear_gaussian`, and must hold the truth. The regret must be a gap between values,
                under a fixed list of policies. Stored runs must have kept their statistics.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
            >>> bool((runs.regret[:, -1] <= runs.regret_certificate(0.05)).all())
            True
        """
        return self._certifier.certificates(self._tally, self.rounds[-1], delta)

    def suboptimality_bound(self, delta: float = 0.05) -> Float[np.ndarray, "*batch seeds rounds"]:
        """Bounds `suboptimality` from above, with high probability, for any goal.

        It is the sum in `regret_bound`, divided by the round's number. `estimate_error` is at most
        six times its last value (Theorem 15 of the same paper), if each model's rewards total at
        most 1 along every model's trajectories.

        Args:
            delta: The probability that the bound fails, for a given seed and round.

        Returns:
            The bound, with the shape of `suboptimality`.

        Raises:
            ValueError: As `regret_bound` does, except that every goal is allowed.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
            >>> bool((runs.suboptimality <= runs.suboptimality_bound(0.05)).all())
            True
        """
        return self._guarantee.summed_bound(delta) / self.rounds

    def plan(self, reward: ArrayLike) -> Float[np.ndarray, "*batch seeds policies"]:
        """Plans for a reward, after reward-free exploration.

        Args:
            reward: One of `reward_class`, as its table or its number.

        Returns:
            Each seed's distribution over `policies`, with shape [..., seeds, policies].

        Raises:
            ValueError: If the goal was not `jd.goals.RewardFree`, or does not list this reward.

        Example:
            >>> import jaxdec as jd
            >>> import numpy as np
            >>> sea = jd.models.deep_sea(2, size=2)
            >>> goal = jd.goals.RewardFree(np.eye(4).reshape(4, 2, 2) / 2)
            >>> runs = jd.run(jd.learners.ThompsonSampling(goal=goal), sea, 0, rounds=10, seeds=2)
            >>> runs.plan(0).sum(axis=-1).round(6).tolist()
            [1.0, 1.0]
        """
        if self.reward_class is None:
            raise ValueError("plan needs runs with goal=jd.goals.RewardFree(reward_class).")
        return self.output[..., reward_number(reward, self.reward_class), :]

    def to_frame(self) -> "pandas.DataFrame":
        """Puts the runs in a table.

        Returns:
            A pandas data frame with a row for each setting, seed and recorded round. Its columns
            are the parameters, the seed, truth and round, and each field with one number a round.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
            >>> frame = runs.to_frame()
            >>> len(frame), int(frame["round"].max())
            (400, 100)
        """
        import pandas

        columns = {name: values[..., None, None] for name, values in self.parameters.items()}
        columns["seed"] = self.seeds[:, None]
        if self.truth is not None:
            columns["truth"] = self.truth[:, None]
        columns["round"] = self.rounds
        columns |= {n: getattr(self, n) for n in _FRAME_COLUMNS if getattr(self, n) is not None}
        if self.policy_names is not None:
            columns["policy"] = np.array([*self.policy_names, None], object)[self.played]
        shape = self.regret.shape
        return pandas.DataFrame({n: np.broadcast_to(v, shape).ravel() for n, v in columns.items()})


def assembled(
    common: dict[str, object], batch: tuple[int, ...], seeds: Seeds, arrays: dict[str, np.ndarray]
) -> Runs:
    """Runs from the fields that all seeds share, and from arrays with a row for each task."""
    shape = (*batch, len(seeds.numbers))
    fields: dict[str, Any] = {
        name: rows.reshape(shape + rows.shape[1:]) for name, rows in arrays.items()
    }
    if "misfit_at" in fields:
        untested = fields["misfit_at"] == UNTESTED
        fields["misfit_at"] = (
            None if untested.all() else np.where(untested, -1, fields["misfit_at"])
        )
    guarantee = common["_guarantee"]
    assert isinstance(guarantee, Guarantee)
    terms = fields.pop("summed_upper", None), fields.pop("price_factor", 1)
    guarantee = guarantee.after(seeds.truth_priors, *terms)
    fields |= common | {"_guarantee": guarantee, "_tally": fields.pop("tally", None)}
    return Runs(**fields, seeds=seeds.numbers, truth=seeds.truths)
