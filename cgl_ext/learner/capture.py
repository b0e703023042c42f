"""Replaying a training step as a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_WAIT = "called a synchronizing CUDA operation"  # what torch's sync debug mode warns of


def captured(
    step: Callable[[], Tensor], warm_up: int, device: torch.device, note: Callable[[str], None]
) -> Callable[[], Tensor]:
    """A function that takes one step a call: eagerly `warm_up` times, and then by replay.

    If the last eager step made the host wait for the GPU, all further steps are eager too.
    """

    def steps() -> Iterator[Tensor]:
        caller, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
        for _ in range(warm_up):  # torch asks for the warm-up to be on a side stream.
            side.wait_stream(caller)
            with torch.cuda.stream(side), _host_waits() as waits:
                loss = step()
            caller.wait_stream(side)
            yield loss
        if waits:
            note(f"steps run eagerly: they wait for the GPU, at {waits[0]}")
            while True:
                yield step()
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context selects the device, and restores the stream after a failure.
            with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
                loss = step()  # This records the step without running it.
        except RuntimeError as error:
            # Going on is not safe. The step has stopped halfway, tensors that it made hold no
            # values, and torch's allocator and generator may still think that they are capturing.
            error.add_note("The training step could not be captured: pass capture=False.")
            raise
        while True:
            graph.replay()
            yield loss

    return steps().__next__


@contextmanager
def _host_waits() -> Iterator[list[str]]:
    """Gives a list that, once the block has ended, has the file and line of each wait in it."""
    places: list[str] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        warnings.filterwarnings("always", _WAIT)
        torch.cuda.set_sync_debug_mode("warn")  # With "error" a step would stop halfway.
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for warning in caught:
        if _WAIT in str(warning.message):
            places.append(f"{warning.filename}:{warning.lineno}")
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
