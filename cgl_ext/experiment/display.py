"""What an experiment says while it runs, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from cgl_ext.experiment.job import Failure
from cgl_ext.experiment.trial import Record, Trial


class Display:
    """A line for each finished trial and, on a terminal, a bar for each running one.

    While settings are being chosen, the lines give no test figure.
    """

    def __init__(self, *, visible: bool, choosing: bool) -> None:
        self._choosing = choosing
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
        self.live = visible and self._console.is_terminal
        self._overall = self._bars.add_task("all", total=0, unit="runs")
        self._running: dict[str, TaskID] = {}
        self._done = self._total = 0

    def __enter__(self) -> Display:
        if self.live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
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

    def finish(self, trial: Trial, outcome: Record | Failure) -> None:
        """Replace a trial's bar by a line."""
        if trial.key in self._running:
            self._bars.remove_task(self._running.pop(trial.key))
        self.count(self._done + 1, self._total)
        if isinstance(outcome, Failure):
            text = f" failed: {outcome.trace or outcome.error}"
        else:
            validation = self._choosing and "val_ap" in outcome
            name, key = ("validation AP", "val_ap") if validation else ("AP", "ap")
            text = f": {name} {outcome[key]:.1f} in {outcome['seconds']:.1f} s"
        self.say(f"[{self._done}/{self._total}] {trial}{text}")
