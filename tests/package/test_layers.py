import ast
import graphlib
import subprocess
import sys
from importlib.util import resolve_name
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


def sources():
    """Each module's file. A package that imports its names lazily lists them in a stub."""
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
    names = (".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in files)
    return {name.removesuffix(".__init__"): path for name, path in zip(names, files, strict=True)}


def imported_names(module, path):
    """Includes the imports inside functions, and those for types alone."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level or path.suffix == ".pyi"
            home = resolve_name("." * node.level + (node.module or ""), module)
            yield from (f"{home}.{alias.name}" for alias in node.names)


def layer(name):
    return LAYERS.index([*name.split("."), "__init__"][1])


def test_imports_point_down_only():
    for module, path in sources().items():
        for name in imported_names(module, path):
            if name.partition(".")[0] == "jaxdec":
                assert layer(name) <= layer(module), f"{path} imports {name}"


@pytest.mark.parametrize("package", [jaxdec, jaxdec.models, jaxdec.learners])
def test_no_module_hides_a_name_that_is_imported_lazily(package):
    homes = imported_names(package.__name__, sources()[package.__name__])
    for home, _, name in (each.rpartition(".") for each in homes):
        assert name in dir(package) and getattr(package, name) is not None
        assert home == package.__name__ or f"{package.__name__}.{name}" not in sources()
    assert not hasattr(package, "absent")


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


@pytest.mark.slow
def test_a_dec_imports_no_other_family_and_no_learner():
    program = """
import sys, jaxdec as jd
jd.dec(jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]]), 10, 0)
assert not {"jaxdec.models.pomdps", "jaxdec.learners.base", "jaxdec.runs"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=PACKAGE.parent)


def test_no_import_goes_in_a_circle():
    paths = sources()
    graph = {}
    for module, path in paths.items():
        names = imported_names(module, path)
        graph[module] = {name if name in paths else name.rpartition(".")[0] for name in names}
    assert "jaxdec.models.base" in graph["jaxdec.rounds.round"]
    assert "jaxdec.runs.run" in graph["jaxdec"]
    graphlib.TopologicalSorter(graph).prepare()  # its error shows a circle
