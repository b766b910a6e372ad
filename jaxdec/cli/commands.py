"""The `jaxdec` command. A subcommand's module is imported only when it runs."""

import errno
import inspect
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated

import typer

import jaxdec as jd
from jaxdec.cli import options
from jaxdec.core.text import printable_lines

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    with plain_errors():
        app(prog_name="jaxdec")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the process with one message, in place of the traceback of an error that users meet."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: printable_lines(f"Warning: {message}\n")
    try:
        yield
    except ValueError as error:
        sys.exit(printable_lines(f"Error: {error}"))
    except MemoryError:
        sys.exit(
            "Error: out of memory. What was saved is safe. Raise record_every, use fewer seeds "
            "or a smaller class, or lower --memory."
        )
    except OSError as error:
        remedy = (
            "Free some space, and repeat the command"
            if error.errno in _NO_ROOM
            else "Check the path"
        )
        sys.exit(printable_lines(f"Error: {error.filename}: {error.strerror}. {remedy}."))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxdec {jd.__version__}")
        raise typer.Exit


@app.callback()
def _jaxdec(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Certified Decision-Estimation Coefficients, and the learners built on them."""


def _add_command(name: str, record: type, module: str) -> None:
    """Adds a command that fills `record`, and passes it to the function `name` of `module`."""

    def command(**values: object) -> None:
        getattr(import_module(f"jaxdec.cli.{module}"), name)(record(**values))

    # A command's own options come before those that it inherits.
    order = [field for owner in record.__mro__ for field in inspect.get_annotations(owner)]
    parameters = inspect.signature(record).parameters
    command.__name__, command.__doc__ = name, record.__doc__
    vars(command)["__signature__"] = inspect.Signature([parameters[field] for field in order])
    app.command()(command)


_add_command("demo", options.Demo, "running")
_add_command("dec", options.Dec, "coefficients")
_add_command("dig_dec", options.DigDec, "coefficients")
_add_command("report", options.Report, "report")
_add_command("next", options.Next, "planning")
_add_command("run", options.Run, "running")
_add_command("submit", options.Submit, "submitting")
_add_command("plot", options.Plot, "results")
_add_command("compare", options.Compare, "exporting")
_add_command("export", options.Export, "exporting")
