"""Replaying a training step as a CUDA graph."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor


def captured(
    step: Callable[[], Tensor], warm_up: int, device: torch.device, note: Callable[[str], None]
) -> Callable[[], Tensor]:
    """A function that takes one step a call: eagerly `warm_up` times, and then by replay.

    A step that cannot be captured, because it reads a value on the host, goes on eagerly.
    """

    def steps() -> Iterator[Tensor]:
        caller, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
        for _ in range(warm_up):  # torch asks for the warm-up to be on a side stream
            side.wait_stream(caller)
            with torch.cuda.stream(side):
                loss = step()
            caller.wait_stream(side)
            yield loss
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the stream even where ending a broken capture raises.
            with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
                loss = step()  # recorded, not run
        except RuntimeError as error:
            note(f"steps run eagerly: they could not be captured ({str(error).splitlines()[0]})")
            while True:
                yield step()
        while True:
            graph.replay()
            yield loss

    return steps().__next__
