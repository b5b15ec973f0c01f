"""Progress bars and messages on the terminal. File names are printed as text, never as markup."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self, override

import typer

from histobridge.batch.executors.base import BatchListener
from histobridge.cli.errors import FlagFormatter
from histobridge.core.errors import Parameter
from histobridge.core.progress import Progress

if TYPE_CHECKING:
    import rich.progress

_MAX_SLIDE_BARS, _MAX_NAME_LENGTH = 8, 30


def print_error(error: BaseException) -> None:
    typer.echo(f"Error: {FlagFormatter().format_error(error)}", err=True)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"Note: {note}", err=True)


def _create_bars() -> rich.progress.Progress:
    """Return progress bars, which are disabled unless standard error is a terminal."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True, soft_wrap=True)
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=3600,  # Slides finish minutes apart.
    )


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show a bar with the remaining time on a terminal, and otherwise one line for each stage."""
    with _create_bars() as bars:
        task_id = bars.add_task("Starting", total=None)

        def update_bar(stage: str, done: int, total: int) -> None:
            if stage != bars.tasks[0].description:
                bars.reset(task_id, description=stage, total=total)
                if bars.disable:
                    typer.echo(f"{stage}...", err=True)
            bars.update(task_id, completed=done, total=total)

        yield Progress(update_bar)


class BatchDisplay(BatchListener):
    """Prints a line for each finished slide. On a terminal, the batch and each running slide also have a bar."""

    def __init__(self, formatter: FlagFormatter | None = None) -> None:
        self._formatter, self._bars = formatter or FlagFormatter(), _create_bars()
        self._batch_task_id = self._bars.add_task("Starting", total=None)
        self._slide_task_ids: dict[str, rich.progress.TaskID] = {}
        self._finished_count, self._slide_count = 0, 0

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    @override
    def format_parameter(self, parameter: Parameter) -> str:
        return self._formatter.format_parameter(parameter)

    @override
    def print_line(self, line: str, failed: bool = False) -> None:
        # The streams are looked up on each call, since the bars replace them.
        typer.echo(typer.format_filename(line), sys.stderr if failed else sys.stdout)

    @override
    def start_batch(self, slide_count: int) -> None:
        self._slide_count = slide_count
        self._bars.reset(self._batch_task_id, total=slide_count, description="All slides")

    @override
    def start_slide(self, name: str) -> Progress:
        label = name[-_MAX_NAME_LENGTH:]
        if name not in self._slide_task_ids:
            if len(self._slide_task_ids) >= _MAX_SLIDE_BARS:
                return Progress()
            self._slide_task_ids[name] = self._bars.add_task(label, total=None)
        task_id, current_stage = self._slide_task_ids[name], ""

        def update_bar(stage: str, done: int, total: int) -> None:
            nonlocal current_stage
            with suppress(KeyError):  # A slide of the same name has finished, and removed the bar.
                if stage != current_stage:
                    current_stage = stage
                    self._bars.reset(task_id, description=f"{label}: {stage}", total=total)
                self._bars.update(task_id, completed=done, total=total)

        return Progress(update_bar)

    @override
    def finish_slide(self, name: str, line: str, failed: bool) -> None:
        if name in self._slide_task_ids:
            self._bars.remove_task(self._slide_task_ids.pop(name))
        counter = ""
        if self._slide_count:
            self._finished_count += 1
            self._bars.advance(self._batch_task_id)
            counter = f"[{self._finished_count}/{self._slide_count}] "
        self.print_line(f"{counter}Error: {line}" if failed else f"{counter}{name}: {line}", failed)
