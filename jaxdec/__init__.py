"""Certified Decision-Estimation Coefficients, and the learners built on them."""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxdec.core.version import VERSION as _VERSION

__version__ = _VERSION

# The public names, by module. Each is imported when it is first used, so that the command line
# starts without JAX. Type checkers read the imports below instead.
_NAMES = {
    "jaxdec": (
        "adversaries",
        "estimators",
        "goals",
        "learners",
        "measures",
        "models",
        "oracles",
        "plots",
        "pure",
    ),
    "jaxdec.agents.agent": ("Agent",),
    "jaxdec.analysis.batch_plan": ("BatchPlan", "plan_batch"),
    "jaxdec.analysis.compare": ("compare",),
    "jaxdec.analysis.comparison": ("Comparison",),
    "jaxdec.analysis.off_policy.value": ("OffPolicyValue", "off_policy_value"),
    "jaxdec.complexity.constrained.dec": ("ConstrainedDec", "constrained_dec"),
    "jaxdec.complexity.dec": ("dec",),
    "jaxdec.complexity.dig_dec": (
        "dig_dec",
        "optimistic_dec",
        "worst_case_dig_dec",
        "worst_case_optimistic_dec",
    ),
    "jaxdec.complexity.equilibria": ("Equilibrium", "equilibrium", "equilibrium_gap"),
    "jaxdec.complexity.localised": (
        "LocalisedDec",
        "MinimaxBound",
        "localised_dec",
        "minimax_lower_bound",
    ),
    "jaxdec.complexity.minimax.graves_lai": ("GravesLai", "graves_lai"),
    "jaxdec.complexity.minimax.regret": ("MinimaxRegret", "minimax_regret"),
    "jaxdec.complexity.revealing": ("RevealingCoefficient", "revealing_coefficient"),
    "jaxdec.complexity.worst_case.dec": ("worst_case_dec",),
    "jaxdec.complexity.worst_case.search": ("WorstCase",),
    "jaxdec.complexity.worst_case.tuning": (
        "BestGamma",
        "SampleComplexity",
        "best_gamma",
        "sample_complexity",
    ),
    "jaxdec.contracts.check": ("check",),
    "jaxdec.core.bracket": ("Bracket",),
    "jaxdec.core.warnings": ("ConvergenceWarning", "MisfitWarning", "RuledOutWarning"),
    "jaxdec.objectives.model_free.infosets": ("Infosets", "infosets"),
    "jaxdec.results.runs": ("Runs",),
    "jaxdec.rounds.environment": ("Environment",),
    "jaxdec.runs.equilibria": ("LearnedEquilibria", "learn_equilibrium"),
    "jaxdec.runs.run": ("run",),
    "jaxdec.solvers.eager": ("solve_game",),
    "jaxdec.solvers.solution": ("Solution",),
    "jaxdec.storage.cache": ("use_compilation_cache",),
    "jaxdec.storage.loading": ("load",),
}

if TYPE_CHECKING:
    from jaxdec import adversaries as adversaries
    from jaxdec import estimators as estimators
    from jaxdec import goals as goals
    from jaxdec import learners as learners
    from jaxdec import measures as measures
    from jaxdec import models as models
    from jaxdec import oracles as oracles
    from jaxdec import plots as plots
    from jaxdec import pure as pure
    from jaxdec.agents.agent import Agent as Agent
    from jaxdec.analysis.batch_plan import BatchPlan as BatchPlan
    from jaxdec.analysis.batch_plan import plan_batch as plan_batch
    from jaxdec.analysis.compare import compare as compare
    from jaxdec.analysis.comparison import Comparison as Comparison
    from jaxdec.analysis.off_policy.value import OffPolicyValue as OffPolicyValue
    from jaxdec.analysis.off_policy.value import off_policy_value as off_policy_value
    from jaxdec.complexity.constrained.dec import ConstrainedDec as ConstrainedDec
    from jaxdec.complexity.constrained.dec import constrained_dec as constrained_dec
    from jaxdec.complexity.dec import dec as dec
    from jaxdec.complexity.dig_dec import dig_dec as dig_dec
    from jaxdec.complexity.dig_dec import optimistic_dec as optimistic_dec
    from jaxdec.complexity.dig_dec import worst_case_dig_dec as worst_case_dig_dec
    from jaxdec.complexity.dig_dec import worst_case_optimistic_dec as worst_case_optimistic_dec
    from jaxdec.complexity.equilibria import Equilibrium as Equilibrium
    from jaxdec.complexity.equilibria import equilibrium as equilibrium
    from jaxdec.complexity.equilibria import equilibrium_gap as equilibrium_gap
    from jaxdec.complexity.localised import LocalisedDec as LocalisedDec
    from jaxdec.complexity.localised import MinimaxBound as MinimaxBound
    from jaxdec.complexity.localised import localised_dec as localised_dec
    from jaxdec.complexity.localised import minimax_lower_bound as minimax_lower_bound
    from jaxdec.complexity.minimax.graves_lai import GravesLai as GravesLai
    from jaxdec.complexity.minimax.graves_lai import graves_lai as graves_lai
    from jaxdec.complexity.minimax.regret import MinimaxRegret as MinimaxRegret
    from jaxdec.complexity.minimax.regret import minimax_regret as minimax_regret
    from jaxdec.complexity.revealing import RevealingCoefficient as RevealingCoefficient
    from jaxdec.complexity.revealing import revealing_coefficient as revealing_coefficient
    from jaxdec.complexity.worst_case.dec import worst_case_dec as worst_case_dec
    from jaxdec.complexity.worst_case.search import WorstCase as WorstCase
    from jaxdec.complexity.worst_case.tuning import BestGamma as BestGamma
    from jaxdec.complexity.worst_case.tuning import SampleComplexity as SampleComplexity
    from jaxdec.complexity.worst_case.tuning import best_gamma as best_gamma
    from jaxdec.complexity.worst_case.tuning import sample_complexity as sample_complexity
    from jaxdec.contracts.check import check as check
    from jaxdec.core.bracket import Bracket as Bracket
    from jaxdec.core.warnings import ConvergenceWarning as ConvergenceWarning
    from jaxdec.core.warnings import MisfitWarning as MisfitWarning
    from jaxdec.core.warnings import RuledOutWarning as RuledOutWarning
    from jaxdec.objectives.model_free.infosets import Infosets as Infosets
    from jaxdec.objectives.model_free.infosets import infosets as infosets
    from jaxdec.results.runs import Runs as Runs
    from jaxdec.rounds.environment import Environment as Environment
    from jaxdec.runs.equilibria import LearnedEquilibria as LearnedEquilibria
    from jaxdec.runs.equilibria import learn_equilibrium as learn_equilibrium
    from jaxdec.runs.run import run as run
    from jaxdec.solvers.eager import solve_game as solve_game
    from jaxdec.solvers.solution import Solution as Solution
    from jaxdec.storage.cache import use_compilation_cache as use_compilation_cache
    from jaxdec.storage.loading import load as load
else:
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = sorted([*_HOMES, "__version__"])

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jaxdec' has no attribute {name!r}")
        if _HOMES[name] == "jaxdec":
            return import_module(f"jaxdec.{name}")
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
