"""Certified Decision-Estimation Coefficients, and the learners built on them."""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxdec.core.version import VERSION as __version__

__all__ = [
    "Agent",
    "BatchPlan",
    "BestGamma",
    "Bracket",
    "Comparison",
    "ConstrainedDec",
    "ConvergenceWarning",
    "Environment",
    "Equilibrium",
    "GravesLai",
    "Infosets",
    "LearnedEquilibria",
    "LocalisedDec",
    "MinimaxBound",
    "MinimaxRegret",
    "MisfitWarning",
    "OffPolicyValue",
    "RevealingCoefficient",
    "RuledOutWarning",
    "Runs",
    "SampleComplexity",
    "Solution",
    "WorstCase",
    "__version__",
    "adversaries",
    "best_gamma",
    "check",
    "compare",
    "constrained_dec",
    "dec",
    "dig_dec",
    "equilibrium",
    "equilibrium_gap",
    "estimators",
    "goals",
    "graves_lai",
    "infosets",
    "learn_equilibrium",
    "learners",
    "load",
    "localised_dec",
    "measures",
    "minimax_lower_bound",
    "minimax_regret",
    "models",
    "off_policy_value",
    "optimistic_dec",
    "oracles",
    "plan_batch",
    "plots",
    "pure",
    "revealing_coefficient",
    "run",
    "sample_complexity",
    "solve_game",
    "worst_case_dec",
    "worst_case_dig_dec",
    "worst_case_optimistic_dec",
]

# A name is imported when it is first used, so that the command line starts without JAX. The public
# names that have no entry here are modules.
_HOMES = {
    "Agent": "agents.agent",
    "BatchPlan": "analysis.batch_plans.plan",
    "plan_batch": "analysis.batch_plans.plan",
    "compare": "analysis.compare",
    "Comparison": "analysis.comparison",
    "OffPolicyValue": "analysis.off_policy.value",
    "off_policy_value": "analysis.off_policy.value",
    "ConstrainedDec": "complexity.constrained.dec",
    "constrained_dec": "complexity.constrained.dec",
    "dec": "complexity.dec",
    "dig_dec": "complexity.dig_dec",
    "optimistic_dec": "complexity.dig_dec",
    "worst_case_dig_dec": "complexity.dig_dec",
    "worst_case_optimistic_dec": "complexity.dig_dec",
    "Equilibrium": "complexity.equilibria",
    "equilibrium": "complexity.equilibria",
    "equilibrium_gap": "complexity.equilibria",
    "LocalisedDec": "complexity.localised",
    "MinimaxBound": "complexity.localised",
    "localised_dec": "complexity.localised",
    "minimax_lower_bound": "complexity.localised",
    "GravesLai": "complexity.minimax.graves_lai",
    "graves_lai": "complexity.minimax.graves_lai",
    "MinimaxRegret": "complexity.minimax.regret",
    "minimax_regret": "complexity.minimax.regret",
    "RevealingCoefficient": "complexity.revealing",
    "revealing_coefficient": "complexity.revealing",
    "worst_case_dec": "complexity.worst_case.dec",
    "WorstCase": "complexity.worst_case.search",
    "BestGamma": "complexity.worst_case.tuning",
    "SampleComplexity": "complexity.worst_case.tuning",
    "best_gamma": "complexity.worst_case.tuning",
    "sample_complexity": "complexity.worst_case.tuning",
    "check": "contracts.check",
    "Bracket": "core.bracket",
    "ConvergenceWarning": "core.warnings",
    "MisfitWarning": "core.warnings",
    "RuledOutWarning": "core.warnings",
    "Infosets": "objectives.model_free.infosets",
    "infosets": "objectives.model_free.infosets",
    "Runs": "results.runs",
    "Environment": "rounds.environment",
    "LearnedEquilibria": "runs.equilibria",
    "learn_equilibrium": "runs.equilibria",
    "run": "runs.run",
    "solve_game": "solvers.eager",
    "Solution": "solvers.solution",
    "load": "storage.loading",
}

if TYPE_CHECKING:
    from jaxdec import (
        adversaries,
        estimators,
        goals,
        learners,
        measures,
        models,
        oracles,
        plots,
        pure,
    )
    from jaxdec.agents.agent import Agent
    from jaxdec.analysis.batch_plans.plan import BatchPlan, plan_batch
    from jaxdec.analysis.compare import compare
    from jaxdec.analysis.comparison import Comparison
    from jaxdec.analysis.off_policy.value import OffPolicyValue, off_policy_value
    from jaxdec.complexity.constrained.dec import ConstrainedDec, constrained_dec
    from jaxdec.complexity.dec import dec
    from jaxdec.complexity.dig_dec import (
        dig_dec,
        optimistic_dec,
        worst_case_dig_dec,
        worst_case_optimistic_dec,
    )
    from jaxdec.complexity.equilibria import Equilibrium, equilibrium, equilibrium_gap
    from jaxdec.complexity.localised import (
        LocalisedDec,
        MinimaxBound,
        localised_dec,
        minimax_lower_bound,
    )
    from jaxdec.complexity.minimax.graves_lai import GravesLai, graves_lai
    from jaxdec.complexity.minimax.regret import MinimaxRegret, minimax_regret
    from jaxdec.complexity.revealing import RevealingCoefficient, revealing_coefficient
    from jaxdec.complexity.worst_case.dec import worst_case_dec
    from jaxdec.complexity.worst_case.search import WorstCase
    from jaxdec.complexity.worst_case.tuning import (
        BestGamma,
        SampleComplexity,
        best_gamma,
        sample_complexity,
    )
    from jaxdec.contracts.check import check
    from jaxdec.core.bracket import Bracket
    from jaxdec.core.warnings import ConvergenceWarning, MisfitWarning, RuledOutWarning
    from jaxdec.objectives.model_free.infosets import Infosets, infosets
    from jaxdec.results.runs import Runs
    from jaxdec.rounds.environment import Environment
    from jaxdec.runs.equilibria import LearnedEquilibria, learn_equilibrium
    from jaxdec.runs.run import run
    from jaxdec.solvers.eager import solve_game
    from jaxdec.solvers.solution import Solution
    from jaxdec.storage.loading import load
else:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            globals()[name] = getattr(import_module(f"jaxdec.{_HOMES[name]}"), name)
        elif name in __all__ and name not in globals():
            import_module(f"jaxdec.{name}")
        if name not in globals():
            raise AttributeError(f"module 'jaxdec' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
