"""Replay from a class-balanced memory (after Chrysakis and Moens, ICML 2020)."""

from .buffer import ClassBalancedBuffer
from .er import ERPlugin


class BalancedERPlugin(ERPlugin):
    """Each batch is joined by as many samples again from a memory that the classes share equally.

    A sample's class is its Avalanche target: for a video, its commonest. Without classes, the tasks share the memory.

    After Chrysakis and Moens, ICML 2020. Our memory is filled where a task ends, and its loss always has half the
    weight.

    :param memory_ratio: the memory's size, as a share of all the stream's training samples.
    :param mem_size: a size in samples, in place of `memory_ratio`.
    """

    def __init__(self, memory_ratio: float = 0.2, mem_size: int | None = None) -> None:
        super().__init__(memory_ratio, 0.5, mem_size)
        self.buffer = ClassBalancedBuffer(mem_size or 0)

    def _mixture(self, size: int, seen: int) -> tuple[int, int]:
        return size, size
