"""Check and time jaxdec beside other solvers. Prints Markdown, and saves JSON and a plot."""

import argparse
import json
import os
from importlib import import_module
from pathlib import Path

FORMAT = {"format": "jaxdec-benchmarks", "version": 1}
GPU_SECTIONS = ("checks", "seeds", "scale")
LEARNING_SECTIONS = (
    *("regret", "hybrid", "continuous", "long_runs", "whole_class_regret"),
    *("hard_truths", "round_cost", "tabular", "long_episodes", "off_policy"),
)
DATA_SECTIONS = ("contexts", "context_speed", "next_batch")
DEFAULT_SECTIONS = (
    *("checks", "audit", "peers", "floor", "scale", "seeds", "solvers", "revealing", "goals"),
    *("large", "dig_dec", "families", "worst_case", "all_policies", "whole_class"),
    *("all_mdps", "large_mdps", "first_calls"),
    *LEARNING_SECTIONS,
    *DATA_SECTIONS,
)
# h100 needs jax[cuda13], so it runs only when named.
SECTIONS = (*DEFAULT_SECTIONS, "h100")


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"any of {', '.join(SECTIONS)}; by default, all but h100"
    parser.add_argument("sections", nargs="*", help=choices)
    parser.add_argument("--cores", type=int, default=1, help="cores for every solver (default 1)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a timing")
    on_gpu = f"on a gpu, the default sections are {', '.join(GPU_SECTIONS)}"
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help=on_gpu)
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--data", type=Path, help=f"real data, for {', '.join(DATA_SECTIONS)}")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if options.cores < 1:
        parser.error("--cores must be at least 1")
    return options


def claim_device(options: argparse.Namespace) -> None:
    """Before JAX and the peers load, since they size their thread pools once."""
    if not options.quick:  # kept programs would hide the time that compiling takes
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    if options.device == "gpu":
        # The sections' subprocesses share the card with this one.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if import_module("jax").default_backend() != "gpu":
            raise SystemExit("Error: --device is gpu, but JAX finds none. Install the cuda extra.")
        return
    os.environ["JAX_PLATFORMS"] = "cpu"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])


def main() -> None:
    options = parsed_options()
    claim_device(options)
    options.out.mkdir(parents=True, exist_ok=True)
    # These load JAX and NumPy, so they must wait until the device is claimed.
    machine = import_module("benchmarks.machine").description()
    plot = import_module("benchmarks.plot")
    print(title := "{processor}, {cores} core(s); JAX {jax} on {device}".format(**machine))
    sections, path = {}, options.out / "benchmarks.json"
    for name in options.sections or (GPU_SECTIONS if options.device == "gpu" else DEFAULT_SECTIONS):
        package = "learning" if name in LEARNING_SECTIONS + DATA_SECTIONS else "sections"
        data = [options.data] if name in DATA_SECTIONS else []
        sections[name] = import_module(f"benchmarks.{package}.{name}").report(options.quick, *data)
        results = FORMAT | {"machine": machine, "quick": options.quick, "sections": sections}
        path.write_text(json.dumps(results, indent=1, default=vars))
    print(f"\nSaved the figures as {path}")
    if sections.keys() & plot.PANELS:
        plot.save_plot(sections, title, path.with_suffix(".png"))
        print(f"Saved the plot as {path.with_suffix('.png')}")


if __name__ == "__main__":
    main()
