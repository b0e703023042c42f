"""What an experiment says while it runs, on standard error."""

from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from cgl_ext.experiment.trial import Trial


class Display:
    """A line for each finished trial and, on a terminal, a bar for each running one."""

    def __init__(self, *, visible: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not visible, markup=False, emoji=False, highlight=False
        )
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed:.0f}/{task.total} {task.fields[unit]}"),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._live = visible and self._console.is_terminal
        self._overall = self._bars.add_task("all", total=0, unit="runs")
        self._running: dict[str, TaskID] = {}
        self._done = self._total = 0

    def __enter__(self) -> Display:
        if self._live:
            self._bars.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._live:
            self._bars.stop()

    def say(self, text: str) -> None:
        """Print a line above the bars."""
        self._console.print(text, soft_wrap=True)

    def count(self, done: int, total: int) -> None:
        """Set how many trials there are, and how many of them are done."""
        self._done, self._total = done, total
        self._bars.update(self._overall, completed=done, total=total)

    def advance(self, trial: Trial, done: float, tasks: int) -> None:
        """Move a trial's bar."""
        if trial.key not in self._running:
            self._running[trial.key] = self._bars.add_task(str(trial), total=tasks, unit="tasks")
        self._bars.update(self._running[trial.key], completed=done)

    def finish(self, trial: Trial, text: str) -> None:
        """Replace a trial's bar by a line."""
        if trial.key in self._running:
            self._bars.remove_task(self._running.pop(trial.key))
        self.count(self._done + 1, self._total)
        self.say(f"[{self._done}/{self._total}] {text}")
