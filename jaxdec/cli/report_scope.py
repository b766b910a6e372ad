"""What a report covers: its goals, scales and measures, as the class and the options allow."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxdec import measures
from jaxdec.cli.builders import build_goal
from jaxdec.cli.continuous import is_mdp_space
from jaxdec.cli.options import Report, given
from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.worst_case.ascent import MAX_STARTS
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.goals import Goal
from jaxdec.models import ContinuousClass, ModelClass, Process
from jaxdec.models.arguments import subclass
from jaxdec.models.bandits.duels import Duels
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.dec import checked_gamma

_GOALS = ("regret", "pac", "reward-free", "model-estimation", "preference")
# A duel has no rewards, and these need none.
_DUEL_GOALS = ("model-estimation", "preference")
# These score a policy by its value. Only they have a constrained DEC, or serve a continuous class.
VALUE_GOALS = ("regret", "pac")
# These can range over all of an MDP's policies.
ALL_POLICY_GOALS = ("regret", "pac", "reward-free")

# These suit values that differ between models by more than 0.1, and at most 1.
_GAMMAS = (1, 10, 100, 1000, 10000)
_RADII = (0.01, 0.03, 0.1, 0.3, 1)
_SCALE = 0.05
# Models whose values differ by less than this get the scales above.
_MIN_SPREAD = 1e-6
# The spread is measured on at most this many models.
_MAX_MODELS = 1024

_MLEC_LENGTH = 100
# The measures that search at every reference model stop at so many models or policies.
_MAX_SEARCHED_MODELS = 8
_MAX_SEARCHED_POLICIES = 64


def chosen_goals(models: ModelClass | ContinuousClass, options: Report) -> dict[str, Goal]:
    """Returns the goals that were asked for, or else all that apply, by the names to print."""
    asked = [kind for text in options.goal or [] for kind in text.split(",")]
    rewards = options.reward_settings()
    kinds = [checks.choice("--goal", kind.lower(), _GOALS) for kind in asked]
    if "reward-free" in kinds and not rewards:
        raise ValueError("--goal is reward-free, which needs rewards. Give --reward-class FILE.")
    if isinstance(models, ContinuousClass):
        kinds = kinds or [*VALUE_GOALS]
    elif not kinds:
        usual = _GOALS if models.structure().form(Duels) is None else _DUEL_GOALS
        kinds = [kind for kind in usual if rewards or kind != "reward-free"]
    settings = {"reward-free": rewards, "preference": given(comparison=options.comparison)}
    for kind, option in (("reward-free", "--reward-class"), ("preference", "--comparison")):
        if settings[kind] and kind not in kinds:
            raise ValueError(f"{option} applies only to {kind}. Add --goal {kind}, or drop it.")
    return {kind: build_goal({"kind": kind} | settings.get(kind, {}), Path()) for kind in kinds}


def check_search(models: ModelClass | ContinuousClass, options: Report) -> None:
    """Refuses bad options at once, since a later error means that a measure does not apply."""
    policies, budget = options.policies, options.search_budget
    checks.integer("--starts", options.starts, least=1, most=MAX_STARTS)
    checks.integer("--steps", options.steps or 0)
    Resources.checked(options.device, options.memory)
    if policies is not None:
        checks.choice("--policies", policies, ("listed", "all"))
    if budget is not None and policies == "listed":
        raise ValueError("--search-budget does not apply with --policies listed. Drop one.")
    Budget.checked(policies, budget)
    is_mdp = isinstance(models, ModelClass) and models.structure().form(TabularMDP) is not None
    if policies == "all" and not (is_mdp or is_mdp_space(models)):
        raise ValueError("--policies all needs a class of MDPs. Drop it.")
    if budget is not None and not is_mdp:
        raise ValueError("--search-budget needs a finite class of MDPs. Drop it.")
    if options.norm_bound is not None:
        checks.positive("--norm-bound", options.norm_bound)
        if isinstance(models, ModelClass) or models.arm_features() is None:
            raise ValueError("--norm-bound applies only to a whole linear_gaussian. Drop it.")


class Scales(NamedTuple):
    """Gammas and the constrained DEC's radii, both in order, and the eluder dimensions' scale."""

    gammas: list[float]
    radii: list[float]
    scale: float

    @classmethod
    def chosen(
        cls,
        models: ModelClass | ContinuousClass,
        gammas: list[float],
        radii: list[float],
        scale: float | None,
    ) -> Self:
        """Validates what is given, and picks the rest from the spread of the class's values."""
        power = _spread_power(models)
        gammas = gammas or [float(f"{gamma}e{-power}") for gamma in _GAMMAS]
        radii = radii or [float(f"{radius}e{min(power, 0)}") for radius in _RADII]
        scale = float(f"{_SCALE}e{power}") if scale is None else scale
        checked_gamma("--gamma", gammas)
        checks.positive("--epsilon", radii)
        checks.positive("--scale", scale)
        return cls(sorted(set(gammas)), sorted(set(radii)), scale)


def _spread_power(models: ModelClass | ContinuousClass) -> int:
    """Returns the least n such that no policy's value differs between models by over 10 ** n."""
    if isinstance(models, ContinuousClass):
        if models.region() is None:
            return 0
        models = models.draws(_MAX_MODELS)
    if models.structure().form(Duels) is not None:
        return 0
    if len(models) > _MAX_MODELS:
        models = subclass(models, np.linspace(0, len(models) - 1, _MAX_MODELS).astype(int))
    spread = np.ptp(models.values, axis=0).max()
    # Means of 0.3 and 0.4 differ by a little more than 0.1.
    return math.ceil(math.log10(spread) - 1e-9) if spread > _MIN_SPREAD else 0


class Entry(NamedTuple):
    """A measure that is yet to be computed, with the numbers at which it is taken."""

    name: str
    settings: dict[str, float]
    compute: Callable[[], measures.Measure]
    is_slow: bool = False

    @property
    def label(self) -> str:
        settings = ", ".join(f"{key} {value:g}" for key, value in self.settings.items())
        return f"{self.name} ({settings})" if settings else self.name


def applicable_measures(models: ModelClass, scales: Scales) -> Iterator[Entry]:
    values, scale, gammas = models.values, scales.scale, scales.gammas
    gamma, scaled = gammas[len(gammas) // 2], {"scale": scale}
    is_large = len(models) > _MAX_SEARCHED_MODELS or models.shape[1] > _MAX_SEARCHED_POLICIES
    yield Entry("PSC", {"gamma": gamma}, partial(measures.psc, models, gamma))
    mlec = partial(measures.mlec, models, gammas[0], _MLEC_LENGTH)
    yield Entry("MLEC", {"gamma": gammas[0], "length": _MLEC_LENGTH}, mlec)
    decoupling = partial(measures.decoupling_dimension, values, gamma, centred=True)
    yield Entry("decoupling dimension of the values", {"gamma": gamma}, decoupling)
    eluder = partial(measures.eluder_dimension, values, scale, centred=True)
    yield Entry("eluder dimension of the values", scaled, eluder)
    star = partial(measures.star_number, values, scale, centred=True)
    yield Entry("star number of the values", scaled, star)
    disagreement = partial(measures.disagreement_coefficient, values, scale, scale, centred=True)
    settings = scaled | {"radius": scale}
    yield Entry("disagreement coefficient of the values", settings, disagreement, is_large)
    if models.structure().form(TabularMDP) is not None:
        yield Entry("coverability", {}, partial(measures.coverability, models))
        yield Entry("occupancy rank", {}, partial(measures.occupancy_rank, models))
        for kind in "qv":
            name = f"{kind.upper()}-type Bellman"
            yield Entry(f"{name} rank", {}, partial(measures.bellman_rank, models, kind))
            dimension = partial(measures.bellman_eluder_dimension, models, scale, kind)
            yield Entry(f"{name}-eluder dimension", scaled, dimension)
        yield Entry("bilinear rank", {}, partial(measures.bilinear_rank, models), is_large)
        hellinger = partial(measures.hellinger_decoupling, models)
        yield Entry("Hellinger decoupling coefficient", {}, hellinger, is_large)
    if isinstance(models, Process):
        yield Entry("PSR rank", {}, partial(measures.psr_rank, models), is_large)
        yield Entry("B-stability", {}, partial(measures.b_stability, models), is_large)
