"""Objectives and complexity ask a family, goal or coefficient for facts, never for its class."""

import ast
from pathlib import Path

import pytest

import jaxdec as jd
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.model_free.air import DigDecTables
from jaxdec.objectives.model_free.optimistic import OptimisticDecTables

PACKAGE = Path(jd.__file__).parent
PROBED = {"models", "_models", "truths", "goal", "problem", "objective"}


def descendants(kind):
    for child in kind.__subclasses__():
        if child.__module__.startswith("jaxdec."):
            yield child
            yield from descendants(child)


def concrete_names():
    kinds = *descendants(jd.models.ModelClass), *descendants(jd.goals.Goal)
    return {kind.__name__ for kind in (*kinds, Objective, DigDecTables, OptimisticDecTables)}


def names_in(node):
    return {getattr(part, "id", getattr(part, "attr", None)) for part in ast.walk(node)}


def is_type_test(node, concrete):
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        if node.func.id in ("isinstance", "issubclass"):
            return bool(names_in(node.args[1]) & concrete)
        return node.func.id in ("getattr", "hasattr") and bool(names_in(node.args[0]) & PROBED)
    names = names_in(node) if isinstance(node, ast.Compare | ast.MatchClass) else set()
    return bool(names & concrete) and "structure" not in names  # a family names its own forms


def type_tests(source):
    concrete = concrete_names()
    return [node.lineno for node in ast.walk(ast.parse(source)) if is_type_test(node, concrete)]


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["objectives", "complexity"])
def test_no_concrete_class_is_tested_for(layer):
    found = {path: type_tests(path.read_text("utf-8")) for path in (PACKAGE / layer).rglob("*.py")}
    assert found
    assert not [f"{path}:{line}" for path, lines in found.items() for line in lines]


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(models, Bandit | Finite)",
        "isinstance(problem, air.DigDecTables)",
        "type(goal) in (Regret, PAC)",
        "kind is Preference",
        "getattr(self._models, 'reward_count', 1)",
    ],
)
def test_each_kind_of_type_test_is_noticed(source):
    assert type_tests(source) == [1]
