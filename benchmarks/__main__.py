"""Time jaxdec beside other solvers, and print Markdown tables."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

SECTIONS = ("peers", "solvers", "revealing", "seeds", "goals", "large", "dig_dec", "hybrid")


def processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    named = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(named, platform.processor())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--cores", type=int, default=1, help="cores for every solver (default 1)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a timing")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if options.cores < 1:
        parser.error("--cores must be at least 1")
    # Before JAX and the peers load, since they size their thread pools once.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    cores = import_module("jaxdec.core.resources").available_cores()
    device = import_module("jax").devices()[0].device_kind
    print(f"{processor()}, {cores} core(s); JAX {version('jax')} on {device}")
    for name in options.sections or SECTIONS:
        import_module(f"benchmarks.{name}").report(options.quick)


if __name__ == "__main__":
    main()
