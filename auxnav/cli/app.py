"""Registers the commands, and runs one."""

import signal
from typing import Annotated

import typer

from auxnav import __version__
from auxnav.cli import submission
from auxnav.cli.analyze import run_analyze
from auxnav.cli.convert import run_convert
from auxnav.cli.data_check import run_data_check
from auxnav.cli.data_episodes import run_data_episodes
from auxnav.cli.data_generate import run_data_generate
from auxnav.cli.data_navmesh import run_data_navmesh
from auxnav.cli.doctor import run_doctor
from auxnav.cli.evaluate import run_eval
from auxnav.cli.report import run_report
from auxnav.cli.study import run_study_command
from auxnav.cli.train import run_train
from auxnav.common.allocator import reuse_freed_memory
from auxnav.common.contention import start_contention_monitor
from auxnav.common.signals import get_signal_exit_status
from auxnav.common.threads import limit_threads

data_app = typer.Typer(help="Generate and check datasets.", rich_markup_mode=None)
data_app.command("generate")(run_data_generate)
data_app.command("episodes")(run_data_episodes)
data_app.command("navmesh")(run_data_navmesh)
data_app.command("check")(run_data_check)

app = typer.Typer(
    help="Train and evaluate Habitat navigation agents. Add --debug to any command for a traceback.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(run_train)
app.command("eval")(run_eval)
app.command("convert")(run_convert)
app.command("report")(run_report)
app.command("study")(run_study_command)
app.command("analyse")(run_analyze)
app.add_typer(data_app, name="data")
app.command("export")(submission.run_export)
app.command("image")(submission.run_image)
app.command("rehearse")(submission.run_verification)
app.command("push")(submission.run_push)
app.command("doctor")(run_doctor)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"auxnav {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def run_command(arguments: list[str]) -> int:
    """Return the exit status."""
    reuse_freed_memory()
    limit_threads()
    start_contention_monitor()
    if not arguments or arguments == ["data"]:
        arguments = [*arguments, "--help"]
    try:
        return app(arguments, prog_name="auxnav", standalone_mode=False) or 0
    except typer.Abort as abort:
        if isinstance(abort.__cause__, EOFError):  # typer also converts the error of a truncated file.
            raise abort.__cause__ from None
        return get_signal_exit_status(signal.SIGINT)  # The user canceled a prompt.
