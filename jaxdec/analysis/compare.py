"""`compare`: paired differences between learners, and what their seeds cannot show."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.analysis.comparison import Comparison
from jaxdec.core import checks
from jaxdec.core.warnings import RuledOutWarning, warn
from jaxdec.results.runs import Runs, Seeds
from jaxdec.results.summary import (
    CONFIDENCE,
    SCORES,
    Results,
    Setting,
    by_class,
    missing_note,
    settings,
    span,
)

_MAX_PAIRS = 20_000
# Relative to the values compared, a smaller spread is rounding and not chance.
_ROUNDING = 1e-12
_QUANTITIES = {
    "regret": "cumulative regret",
    "suboptimality": "sub-optimality",
    "estimation_error": "estimation error",
    "upper": "upper bound on the DEC",
}


class _Scores(NamedTuple):
    """One setting's value for each distinct seed, in order. It is NaN if the seed had stopped."""

    label: str
    runs: Runs
    seeds: Int[np.ndarray, " seeds"]
    values: Float[np.ndarray, " seeds"]


class _Pair(NamedTuple):
    """`unshared` and `stopped` count the seeds that are not among the paired `seeds`."""

    seeds: int
    learner_mean: float
    baseline_mean: float
    difference: float
    standard_error: float
    won: int
    lost: int
    learner_worst: float
    baseline_worst: float
    worst_seed: int
    unshared: int
    stopped: int


def compare(
    runs: Results,
    *,
    baseline: str | None = None,
    field: str = "regret",
    round: int | None = None,
    confidence: float = CONFIDENCE,
) -> Comparison:
    """Estimates the differences between learners, seed by seed.

    It gives no verdict, since no test can see a failure that the seeds missed. A learner that fails
    badly on 3% of seeds looks flawless in over a third of all tables of 32. So each pair shows the
    seeds won and lost, the worst seed, and how rare a failure could have been missed.

    The interval is Student's for the mean of the differences, with Bonferroni's correction for the
    number of pairs. It is approximate, and too narrow if a few seeds have most of the regret.
    Regret and sub-optimality are in the units of the original rewards.

    Seeds are matched by number, in any order. A pair uses those that both learners played and that
    neither had stopped in, and the notes say if any were left out. A seed that was played against
    several truths counts once, with its average. Truths can be checked only if the class lists
    them, so give every learner the same one.

    Args:
        runs: Results of `jd.run` by name, or anything that `jd.load` returns. Each setting in a
            batch counts as a learner. In a sweep, which is a dict of such dicts, learners are
            compared within each class, and the correction counts the pairs of all classes.
            An outside baseline may be a plain array of `field`, with shape [seeds, rounds]. Its
            rows and columns are the seeds and recorded rounds of the first result beside it, where
            they are as many. Otherwise they are the seeds from 0, and every round from 1.
        baseline: The learner to subtract from each of the others, named as in the table, such as
            "E2D, gamma=3". By default every pair is compared, which makes the intervals wider.
        field: What to compare: "regret", "suboptimality", "estimation_error", or "upper" for the
            upper bound on the round's DEC.
        round: The round at which to compare, counted from 1. By default, the last that every
            learner recorded.
        confidence: The level of all the intervals together, between 0 and 1.

    Returns:
        The `jd.Comparison`, which prints as a table and also writes CSV and LaTeX. With one seed,
        an interval is infinite. If every seed has the same difference, it has no width.

    Raises:
        ValueError: If there are fewer than two learners, or two have no seed or round in common,
            or they faced different truths in one seed.

    Warns:
        RuledOutWarning: If seeds that had stopped are left out, which may bias a difference.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> learners = {"E2D": jd.learners.E2D(30), "Uniform": jd.learners.Uniform()}
        >>> runs = {name: jd.run(x, models, 0, rounds=100, seeds=4) for name, x in learners.items()}
        >>> found = jd.compare(runs, baseline="Uniform")
        >>> found.learner, bool(found.upper[0] < 0)
        (('E2D',), True)
    """
    from scipy.special import stdtrit

    confidence = checks.number("confidence", checks.probability("confidence", confidence))
    stored = by_class(runs)
    groups = {title: settings(named, field) for title, named in stored.items()}
    _check_counts(groups, baseline)
    every = [own for group in groups.values() for own in group]
    round = _checked_round(round, every)
    rows = [
        (str(title), first.label, second.label, _paired(first, second))
        for title, group in groups.items()
        for first, second in _pairs([_scores(own, field, round) for own in group], baseline, title)
    ]
    titles, learners, baselines, pairs = zip(*rows, strict=True)
    columns = _Pair._make(map(np.array, zip(*pairs, strict=True)))._asdict()
    seeds, difference, error = (columns[key] for key in ("seeds", "difference", "standard_error"))
    # With one seed the error is infinite, and any degrees of freedom give the same answer.
    freedom = np.maximum(seeds - 1, 1)
    margin = -stdtrit(freedom, (1 - confidence) / (2 * len(pairs))) * error
    if any(pair.stopped for pair in pairs):
        warn(f"{_stopped_note(pairs)} Compare an earlier round to keep them.", RuledOutWarning)
    notes = _notes(pairs, [own.runs for own in every], field, round, confidence)
    return Comparison(
        field=field,
        round=round,
        confidence=confidence,
        classes=None if None in groups else titles,
        learner=learners,
        baseline=baselines,
        lower=difference - margin,
        upper=difference + margin,
        missed_rate=_missed_rate(seeds, confidence),
        notes=(*notes, missing) if (missing := missing_note(stored)) else notes,
        **{key: column for key, column in columns.items() if key not in ("unshared", "stopped")},
    )


def _missed_rate(seeds: ArrayLike, confidence: float) -> Float[np.ndarray, "..."]:
    """Returns the rate of a failure that so many seeds all miss with chance 1 - confidence."""
    return -np.expm1(np.log1p(-confidence) / np.asarray(seeds))


def _within(title: str | None) -> str:
    return "" if title is None else f" for the class {title!r}"


def _check_counts(groups: dict[str | None, list[Setting]], baseline: str | None) -> None:
    for title, group in groups.items():
        if len(group) < 2:
            raise ValueError(
                f"runs holds only {group[0].label!r}{_within(title)}, but a comparison needs two "
                "learners or settings. Add the results of another."
            )
    count = sum(math.comb(len(group), 2) for group in groups.values())
    if baseline is None and count > _MAX_PAIRS:
        raise ValueError(
            f"runs has {count:,} pairs of learners, over the limit of {_MAX_PAIRS:,}. Name a "
            "baseline, or pass fewer settings."
        )


def _checked_round(wanted: int | None, every: Sequence[Setting]) -> int:
    shared = functools.reduce(np.intersect1d, (runs.rounds for runs in {s.runs for s in every}))
    if not len(shared):
        raise ValueError(
            "runs has no round that every learner recorded. Run them with the same rounds, or the "
            "same record_every."
        )
    if wanted is None:
        return int(shared[-1])
    wanted = checks.integer("round", wanted, least=1)
    for own in every:
        if wanted not in own.runs.rounds:
            raise ValueError(
                f"round is {wanted}, which {own.label!r} did not record. The nearest that every "
                f"learner recorded is {shared[np.abs(shared - wanted).argmin()]}."
            )
    return wanted


def _scores(setting: Setting, field: str, round: int) -> _Scores:
    label, runs, position = setting
    values = setting.values(field, int(np.searchsorted(runs.rounds, round)))
    failed_at = runs.failed_at[position]
    unusable = ~np.isfinite(values) & ((failed_at < 0) | (failed_at > round))
    if unusable.any():
        raise ValueError(
            f"The {field} of {label!r} is {values[unusable][0]} in seed {runs.seeds[unusable][0]}, "
            f"at round {round}, so it has no mean. Compare another field or round."
        )
    # Plays of one seed share their noise, so together they are one observation.
    seeds, which, plays = np.unique(runs.seeds, return_inverse=True, return_counts=True)
    return _Scores(label, runs, seeds, np.bincount(which, values) / plays)


def _pairs(
    group: list[_Scores], baseline: str | None, title: str | None
) -> Iterable[tuple[_Scores, _Scores]]:
    if baseline is None:
        return itertools.combinations(group, 2)
    labels = [own.label for own in group]
    chosen = group[labels.index(checks.choice(f"baseline{_within(title)}", baseline, labels))]
    if labels.count(baseline) > 1:
        raise ValueError(
            f"baseline is {baseline!r}, which names {labels.count(baseline)} learners or settings. "
            "Run them apart, under different names."
        )
    return ((own, chosen) for own in group if own is not chosen)


def _paired(first: _Scores, second: _Scores) -> _Pair:
    names = f"{first.label!r} and {second.label!r}"
    shared, here, there = np.intersect1d(
        first.seeds, second.seeds, assume_unique=True, return_indices=True
    )
    if not len(shared):
        raise ValueError(f"{names} have no seed in common. Run them with the same seeds.")
    _check_truths(first.runs, second.runs, shared, names)
    values = np.stack([first.values[here], second.values[there]])
    survived = np.isfinite(values).all(axis=0)
    values = values[:, survived]
    if not (count := values.shape[1]):
        raise ValueError(
            f"{names} have no seed in which both were still running. See failed_at, and compare "
            "an earlier round or leave one of them out."
        )
    differences, noise = values[0] - values[1], _ROUNDING * np.abs(values).max()
    mean, error = differences.mean(), np.inf
    if count > 1:
        error = differences.std(ddof=1) / math.sqrt(count) if np.ptp(differences) > noise else 0.0
    return _Pair(
        seeds=count,
        learner_mean=values[0].mean(),
        baseline_mean=values[1].mean(),
        difference=mean if np.abs(differences).max() > noise else 0.0,
        standard_error=error,
        won=int((differences < -noise).sum()),
        lost=int((differences > noise).sum()),
        learner_worst=values[0].max(),
        baseline_worst=values[1].max(),
        worst_seed=shared[survived][values[0].argmax()],
        unshared=len(first.seeds) + len(second.seeds) - 2 * len(shared),
        stopped=len(shared) - count,
    )


def _check_truths(first: Runs, second: Runs, shared: np.ndarray, names: str) -> None:
    if first is second or first.truth is None or second.truth is None:
        return
    plays = [
        Seeds(runs.seeds, runs.truth, None).take(np.isin(runs.seeds, shared))
        for runs in (first, second)
    ]
    for own, other in itertools.permutations(plays):
        if len(unmatched := own.numbers[~np.isin(own.labels, other.labels)]):
            raise ValueError(
                f"{names} faced different truths in seed {unmatched[0]}, so they cannot be paired. "
                "Run both on one class, with the same truth. A drawn truth depends on the prior, "
                "so for different priors pass the first runs' truth to the second."
            )


def _stopped_note(pairs: Sequence[_Pair]) -> str:
    most = max(pair.stopped for pair in pairs)
    return (
        f"Seeds that had stopped are left out, up to {most:,} for a pair, so a difference is over "
        "the seeds that both learners survived."
    )


def _notes(
    pairs: Sequence[_Pair], results: list[Runs], field: str, round: int, confidence: float
) -> tuple[str, ...]:
    seeds, level = span(pair.seeds for pair in pairs), f"{100 * confidence:.10g}%"
    method = (
        f"The intervals are Student's, at {level} for all {len(pairs):,} comparisons together, by "
        "Bonferroni's correction."
        if len(pairs) > 1
        else f"The interval is Student's, at {level}."
    )
    fewest = min(pair.seeds for pair in pairs)
    blind_spot = (
        "That is approximate, and cannot allow for a failure that no seed met. One that strikes "
        f"{100 * _missed_rate(fewest, confidence):.3g}% of seeds is missed by "
        f"{100 * (1 - confidence):.3g}% of all sets of {fewest:,}, and a rarer one more often."
    )
    horizons = {runs.rounds[-1] for runs in results}
    is_rescaled = field in SCORES and any(runs.reward_scale != 1 for runs in results)
    is_sampled = any(runs.value_standard_error is not None for runs in results)
    cautions = {
        "Rewards are in their own units.": is_rescaled,
        f"The runs have {span(horizons)} rounds.": len(horizons) > 1,
        "Each pair uses only the seeds that both learners played.": any(p.unshared for p in pairs),
        "A plain array is paired by row. Seeds won and lost mean something only if each row faced "
        "its seed's truth.": any(runs._is_plain_array for runs in results),
        _stopped_note(pairs): any(pair.stopped for pair in pairs),
        "One seed gives no interval.": any(pair.seeds == 1 for pair in pairs),
        "An interval of no width means that every seed had the same difference, which further "
        "seeds may not.": any(pair.standard_error == 0 for pair in pairs),
        "Values are Monte Carlo estimates, and the intervals leave out that error.": is_sampled,
    }
    noun = "seed" if seeds == "1" else "seeds"
    return (
        f"Mean difference in {_QUANTITIES[field]} at round {round:,}, learner minus baseline, "
        f"paired over {seeds} {noun}. The learner wins a seed in which it has less. Worst is the "
        "largest value in any seed. Of two numbers, the learner's is first.",
        method,
        blind_spot,
        *(note for note, applies in cautions.items() if applies),
    )
