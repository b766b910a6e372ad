"""Means over seeds, with their confidence intervals."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.results.guarantee import Guarantee
from jaxdec.results.runs import Runs

FIELDS = ("regret", "suboptimality", "estimation_error", "upper")
SCORES = FIELDS[:2]
CONFIDENCE = 0.95

ByClass = dict[str | None, dict[str, Runs]]
Named = Mapping[str, Runs | ArrayLike]
Results = Runs | Named | Mapping[str, Named] | ByClass


class Setting(NamedTuple):
    """One setting of one learner, at `position` in the batch of `runs`."""

    label: str
    runs: Runs
    position: tuple[int, ...]

    def values(self, field: str, columns: int | slice = slice(None)) -> np.ndarray:
        """Each seed's record of `field`, with scores in the user's units."""
        recorded = np.asarray(getattr(self.runs, field)[self.position][:, columns], float)
        return recorded * self.runs.reward_scale if field in SCORES else recorded


class Curve(NamedTuple):
    """A setting's mean against the round.

    Attributes:
        mean: Over the seeds still running at each round.
        margin: Half the width of Student's interval for that mean; NaN with fewer than two seeds.
    """

    setting: Setting
    mean: np.ndarray
    margin: np.ndarray


def by_class(results: Results) -> ByClass:
    """Returns anything that `jd.load` can, by class and learner. A single class is named None."""
    if isinstance(results, Runs):
        return {None: {results.learner: results}}
    if not isinstance(results, Mapping) or not results:
        raise ValueError("runs must be the result of jd.run, or a dict of such results by name.")
    if not all(isinstance(member, Mapping) for member in results.values()):
        return {None: _checked("runs", results)}
    return {title: _checked(f"runs[{title!r}]", member) for title, member in results.items()}


def _checked(argument: str, named: object) -> dict[str, Runs]:
    if not isinstance(named, Mapping) or not named:
        raise ValueError(f"{argument} is empty, but must hold results of jd.run by name.")
    first = next((runs for runs in named.values() if isinstance(runs, Runs)), None)
    return {
        name: runs if isinstance(runs, Runs) else _from_array(f"{argument}[{name!r}]", runs, first)
        for name, runs in named.items()
    }


def _from_array(argument: str, given: object, like: Runs | None) -> Runs:
    """Returns an outside baseline's values, as runs that have them in every field.

    Rows and columns stand for the seeds and recorded rounds of `like`, where they are as many.
    """
    if not np.iterable(given) or isinstance(given, str | Mapping):
        checks.instance(argument, given, Runs, "the result of jd.run, or an array [seeds, rounds]")
    values = checks.array(argument, given, "seeds, rounds")
    seeds, rounds = np.arange(len(values)), np.arange(1, values.shape[1] + 1)
    if like is not None:
        if values.shape[::-1] == like.regret.shape[-2:] != values.shape:
            raise ValueError(
                f"{argument} has shape {values.shape}, but needs a row for each seed and a column "
                "for each round. Transpose it."
            )
        seeds = like.seeds if len(like.seeds) == len(seeds) and not like.unfinished_seeds else seeds
        rounds = like.rounds if len(like.rounds) == len(rounds) else rounds
    return Runs(
        learner=argument,
        parameters={},
        seeds=seeds,
        rounds=rounds,
        regret=values,
        suboptimality=values,
        estimation_error=values,
        upper=values,
        played=np.broadcast_to(0, values.shape),
        duality_gap=np.broadcast_to(0.0, values.shape),
        converged=np.broadcast_to(True, values.shape),
        output=np.zeros((len(seeds), 0)),
        failed_at=np.full(len(seeds), -1),
        _is_plain_array=True,
        _guarantee=Guarantee(),
    )


def missing_note(stored: ByClass, most: int = 4) -> str | None:
    """Returns a sentence on what partial results lack, or None if they are whole.

    It has at most `most` items, of which the last may count the rest.
    """
    missing: list[str] = []
    for title, named in stored.items():
        for name, runs in named.items():
            missing += [f"all of {other}" for other in runs._absent]
            if count := runs.unfinished_seeds:
                whose = name if title is None else f"{name} on {title}"
                missing.append(f"{count:,} of {count + len(runs.seeds):,} seeds of {whose}")
    if not (missing := list(dict.fromkeys(missing))):
        return None
    if len(missing) > most:
        missing[most - 1 :] = [f"and {len(missing) - most + 1:,} more"]
    return f"Partial results. Missing: {'; '.join(missing)}."


def settings(named: Mapping[str, Runs], field: str) -> list[Setting]:
    """Lists each learner's settings, after checking that they all recorded `field`."""
    checks.choice("field", field, FIELDS)
    found = []
    for name, runs in named.items():
        if getattr(runs, field) is None:
            raise ValueError(f"field is {field!r}, which {name!r} did not record. Try 'regret'.")
        varied = {key: value for key, value in runs.parameters.items() if np.ptp(value) > 0}
        if varied and len(named) == 1 and name == runs.learner:
            # That text lists the whole batch, which every label would repeat.
            name = name.partition("(")[0]
        for position in np.ndindex(runs.regret.shape[:-2]):
            parts = [str(name), *(f"{key}={value[position]:g}" for key, value in varied.items())]
            found.append(Setting(", ".join(parts), runs, position))
    return found


def summarise(named: Mapping[str, Runs], field: str) -> list[Curve]:
    return [Curve(own, *_interval(own.values(field))) for own in settings(named, field)]


def seed_counts(results: Iterable[Runs]) -> str:
    return span(len(runs.seeds) for runs in results)


def span(counts: Iterable[int]) -> str:
    """Returns the one count, or the least and the most, as text."""
    ordered = sorted(set(counts))
    return f"{ordered[0]:,}" + (f" to {ordered[-1]:,}" if len(ordered) > 1 else "")


def _interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.special import stdtrit

    running = np.ma.masked_invalid(values)
    count = running.count(axis=0)
    error = running.std(axis=0) / np.sqrt(np.maximum(count - 1, 1))
    margin = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error.filled(np.nan)
    return running.mean(axis=0).filled(np.nan), margin
