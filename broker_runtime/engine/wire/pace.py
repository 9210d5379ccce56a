"""How much a receiver asks for: a fraction of a second of its own measured work."""

from msgspec import Struct

GROWTH = 8
MOST_PACKETS = 8192
SLOW_PACKET = 0.01
SLOW_FRAME = 0.1
QUICK_PACKET = 20e-6
QUICK_FRAME = 1e-3


class Pace(Struct):
    seconds: float = 0.025  # of work in one frame
    least: int = 1
    most: int = MOST_PACKETS
    most_frames: int = 4
    limit: int = 1
    window: int = 1
    prefetches: bool = False  # it needs `least` packets at once, however large, and so counts them and not frames
    is_quick: bool = False  # its last frame was hardly worth another thread

    @classmethod
    def prefetching(cls, least: int, most: int) -> "Pace":
        return cls(least=least, most=max(least, most), limit=least, window=max(4, least), prefetches=True)

    def measure(self, packets: int, seconds: float) -> None:
        each = max(seconds / packets, 1e-9)
        self.is_quick = each < QUICK_PACKET or seconds < QUICK_FRAME
        wanted = int(self.seconds / each)
        if wanted < self.limit and seconds < self.seconds:
            wanted = self.limit  # a short frame is mostly overhead, and says little about a full one
        self.limit = max(self.least, min(wanted, self.limit * GROWTH, self.most))
        if self.prefetches:
            return
        # A slow replica holds one packet at a time, so that the next goes to whichever is free.
        self.window = min(self.most_frames, 1 if each > SLOW_PACKET else 2 if seconds > SLOW_FRAME else 4)
