"""How many rows a thread block holds, and how many matrices advance together."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from kernel_runtime.device import RESERVED_SHARED, Defines, Device

WARPS_192 = 12  # knob: group=small device=cuda values=4,8,12
WARPS_384 = 12  # knob: group=small device=cuda values=8,12
WARPS_512 = 8  # knob: group=batch device=cuda values=4,8
WARPS_1024 = 12  # knob: group=batch device=cuda values=8,12,16
WAVE_PANELS = 10  # knob: group=wave device=cuda values=6,8,10,16
WAVE_SHARE = 0.42  # knob: group=wave device=cuda values=0.33,0.42,0.5
SMALL_WAVE = 0.73  # knob: group=wave device=cuda values=0.6,0.73,1


class Shape(NamedTuple):
    """A thread block of `warps` warps, each with `tiles` tiles of 16 rows."""

    warps: int
    tiles: int

    @property
    def rows(self) -> int:
        return 16 * self.warps * self.tiles

    @property
    def shared_bytes(self) -> int:
        """sizeof(Shared) in cuda/task.cuh, which asserts it."""
        return 2048 * self.warps * self.tiles + 4096 * self.warps + 17360

    @property
    def short_rows(self) -> int:
        """The most rows of a short panel: see cuda/basis.cuh."""
        return 80 if self in QUICK_SHAPES else 112

    def resident(self, device: Device) -> int:
        """Thread blocks per SM, at no fewer than 128 registers a thread."""
        by_registers = 65536 // (32 * self.warps * max(128, 16 * self.tiles + 64))
        return min(by_registers, device.shared_per_sm // (self.shared_bytes + RESERVED_SHARED))

    def drafts(self, m: int, needs_v: bool = True) -> int:
        """How many panels before its own a task takes as drafts. That needs eight warps beside the crew."""
        if self.warps != 12:
            return 0
        if m > self.rows:
            return 1 + needs_v
        return 2 if self == QUICK_SHAPES[0] else int(self in QUICK_SHAPES)

    def defines(self, device: Device, m: int) -> Defines:
        return {
            "WARPS": self.warps,
            "TILES": self.tiles,
            "RESIDENT": self.resident(device),
            "TEAMS": int(m > self.rows),
            "STAYS": int(m <= self.rows and self not in QUICK_SHAPES),  # the others wait for panels anyway
            "DRAFTS": int(self.drafts(m) > 0),
            "SHARED_BYTES": self.shared_bytes,
        }


def _holding(rows: int, warps: int) -> Shape:
    return Shape(warps, -(-rows // (16 * warps)))


QUICK_SHAPES = [_holding(192, WARPS_192), _holding(384, WARPS_384)]  # a whole SM hurries one task along
SOLO_SHAPES = [Shape(4, 2), Shape(4, 4), _holding(512, WARPS_512), Shape(6, 6)]
TEAM_SHAPES = [_holding(1024, WARPS_1024), Shape(8, 4), Shape(4, 4)]
QUICK_TEAM_SHAPES = [Shape(12, 2), Shape(12, 4)]
QUICK_TURNS = 4  # with more thread blocks than this for each SM, the late tasks cannot catch up


def choose_shape(device: Device, batch: int, m: int) -> Shape:
    """Of the shapes that the card has room for: the first that holds m rows, or else the smallest team."""
    hurries = 2 * batch <= device.sm_count and m > SOLO_SHAPES[0].rows
    whole = [shape for shape in QUICK_SHAPES * hurries + SOLO_SHAPES if shape.rows >= m]
    fitting = (shape for shape in whole + TEAM_SHAPES if shape.shared_bytes <= device.shared_per_block)
    return min(fitting, key=lambda shape: -(-m // shape.rows))


def quick_team(device: Device, batch: int, m: int, blocks: int, spread: int) -> Shape | None:
    """Few tasks leave SMs idle. Smaller members use them, and get through the chain of panels sooner."""
    sms = device.sm_count // batch
    most_members = min(spread, sms // 2, QUICK_TURNS * sms // blocks)
    for shape in QUICK_TEAM_SHAPES:
        if shape.rows < m <= most_members * shape.rows and shape.shared_bytes <= device.shared_per_block:
            return shape
    return None


def most_rows(device: Device) -> int:
    """A team must be on the chip all at once, which bounds the height of a matrix."""
    return device.sm_count * max(s.rows for s in TEAM_SHAPES if s.shared_bytes <= device.shared_per_block)


def usual_defines(device: Device) -> Iterator[Defines]:
    """Each way of compiling that `choose_shape` leads to on this card, once."""
    heights = sorted(shape.rows for shape in SOLO_SHAPES + QUICK_SHAPES + TEAM_SHAPES)
    calls = itertools.product([*heights, heights[-1] + 1], (device.sm_count, 1))
    shapes = [(choose_shape(device, batch, m), m) for m, batch in calls]
    shapes += [(s, s.rows + 1) for s in QUICK_TEAM_SHAPES if s.shared_bytes <= device.shared_per_block]
    seen = []
    for shape, m in shapes:
        if (defines := shape.defines(device, m)) not in seen:
            seen.append(defines)
            yield defines


def wave_sizes(batch: int, blocks: int, teams_at_once: int) -> tuple[int, int, int]:
    """Few enough matrices that their V stays in L2, and enough that tasks seldom wait for a panel.

    A small batch starts as a whole. Then the first wave is alone, and the later ones go in pairs: see
    Task::of in cuda/task.cuh.
    """
    is_small = 2 * batch <= teams_at_once
    panels = WAVE_PANELS * (SMALL_WAVE if is_small else 1)
    head = min(batch, max(1, round(teams_at_once / max(1, blocks / panels))))
    pairs = max(1, round((batch - head) / (WAVE_SHARE * head)))
    lead = blocks // 3 if is_small else 0
    return lead, head, min(head, max(1, -(-(batch - head) // pairs)))
