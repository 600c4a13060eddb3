"""Copies tensors to an accelerator through pinned buffers, on a stream of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import WarmstartError, message_of

if TYPE_CHECKING:
    import torch  # type: ignore[import-not-found, unused-ignore]

# Large enough for a copy to run at the bus's full rate.
_PIECE_BYTES = 16 * 2**20
# The kinds of device that have streams and pinned memory. PyTorch gives the CPU streams that do nothing.
_STREAMING = ("cuda", "xpu", "cpu")

# Puts a tensor's bytes, from an offset on, into a buffer.
Fill = Callable[[int, memoryview], None]


class Uploader:
    """Threads may share it. Each has its own stream, and two buffers: one is filled while the other is copied."""

    def __init__(self, device: str | int | torch.device) -> None:
        import torch

        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise WarmstartError("invalid", f"PyTorch cannot use the device {device}: {message_of(error)}") from None
        self.has_streams = self.device.type in _STREAMING
        self._own = threading.local()

    def upload(self, like: torch.Tensor, fill: Fill) -> torch.Tensor:
        """A tensor of that one's shape and type. It may be used at once on the caller's current stream."""
        import torch

        backend, own = torch.get_device_module(self.device), self._own
        if not vars(own):
            is_pinned = self.device.type != "cpu"
            buffers = (torch.empty(_PIECE_BYTES, dtype=torch.uint8, device="cpu", pin_memory=is_pinned) for _ in "ab")
            own.stream, own.lanes = backend.Stream(self.device), [(buffer, backend.Event()) for buffer in buffers]
        target = torch.empty(like.shape, dtype=like.dtype, device=self.device)
        raw, current = target.view(-1).view(torch.uint8), backend.current_stream(self.device)
        # The allocator may have given out memory that earlier work on the caller's stream is still using.
        own.stream.wait_stream(current)
        try:
            for at in range(0, len(raw), _PIECE_BYTES):
                own.lanes.reverse()
                (buffer, is_copied), piece = own.lanes[0], raw[at : at + _PIECE_BYTES]
                is_copied.synchronize()
                fill(at, memoryview(buffer.numpy())[: len(piece)])
                with backend.stream(own.stream):
                    piece.copy_(buffer[: len(piece)], non_blocking=True)
                is_copied.record(own.stream)
        finally:
            current.wait_stream(own.stream)
        return target

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same for a tensor that is in the host's memory."""
        import torch

        if self.device.type == "cpu" or not self.has_streams:
            return tensor.to(self.device)
        raw = tensor.view(-1).view(torch.uint8)

        def fill(at: int, buffer: memoryview) -> None:
            torch.frombuffer(buffer, dtype=torch.uint8).copy_(raw[at : at + len(buffer)])

        return self.upload(tensor, fill)
