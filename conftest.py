import atexit
import gc
import os
import shutil
import signal
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most of the suite's time is compilation, so its workers and their children share a cache.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxdec-tests-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
flags = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
if version("jax").startswith("0.10."):
    flags.append("--xla_cpu_use_fusion_emitters=false")
# Each flag stands once, since the cache's keys hold them all, and workers run this file again.
os.environ["XLA_FLAGS"] = " ".join(dict.fromkeys(flags + os.environ.get("XLA_FLAGS", "").split()))
# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(200_000, 20, 100)  # tracing makes many objects, and few of them are garbage


def pytest_addoption(parser):
    parser.addoption(
        "--cases",
        type=Path,
        default=Path(__file__).parent / "tests" / "data" / "cases.json",
        help="a JSON file of reference cases",
    )


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Each compiled kernel holds memory maps, and XLA crashes once Linux's 65,530 are used up."""
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 30_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one entry whenever XLA compiles a program."""
    from jax import monitoring

    events = []

    def note(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    monitoring.register_event_duration_secs_listener(note)
    yield events
    monitoring.unregister_event_duration_listener(note)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each docstring's example compiles programs of its own, so all are in the slow tier."""
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker(pytest.mark.slow)
