import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import jaxdec

PACKAGE = Path(jaxdec.__file__).parent
# From the bottom up. The modules that only gather public names sit above what they gather.
LAYERS = [
    *("core", "solvers", "models", "objectives", "estimators", "oracles", "learners"),
    "complexity",
    *(
        *("results", "rounds", "storage", "runs", "agents", "analysis"),
        "contracts",
        "adversaries",
        "goals",
        "measures",
        "pure",
        "plots",
        "__init__",
        "cli",
        "__main__",
    ),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            assert not getattr(node, "level", 0)
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                parts = [*(prefix + alias.name).split("."), "__init__"]
                if parts[0] == "jaxdec":
                    yield parts[1]


def test_imports_point_down_only():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for imported in imported_layers(path):
            assert LAYERS.index(imported) <= LAYERS.index(layer), f"{path} imports {imported}"


@pytest.mark.slow
def test_importing_is_light_and_starts_no_backend():
    program = """
import sys, jax
from jaxdec import *
heavy = {"matplotlib", "pandas", "typer", "pydantic", "gymnasium", "optax", "chex"}
assert not heavy & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)
assert not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=PACKAGE.parent)


def imported_modules(path, modules):
    """Includes the imports inside functions, and those for types alone."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield {f"{node.module}.{alias.name}"} & modules or {node.module} & modules


def test_no_import_goes_in_a_circle():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set().union(*imported_modules(path, set(paths))) for name, path in paths.items()}
    assert "jaxdec.models.base" in graph["jaxdec.rounds.round"]
    graphlib.TopologicalSorter(graph).prepare()  # its error shows a circle
