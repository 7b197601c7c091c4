"""The one chart: opkiln's speed-ups over its peers, beside their targets."""

import math
from collections.abc import Sequence
from html import escape

from bench import report

WIDTH, ROW, TOP, BOTTOM = 720, 20, 44, 26
LEFT, RIGHT = 310, 650
HOLDS, FALLS_SHORT, INK, RULE = "#2a6fb0", "#d9730d", "#222", "#ddd"


def draw(targets: Sequence[report.Target]) -> str:
    """An SVG with a bar from 1 to each ratio, on a logarithmic scale."""
    powers = [math.log2(value) for target in targets for value in (target.ratio, target.limit)]
    lowest, highest = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    foot = TOP + ROW * len(targets)

    def place(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - lowest) / (highest - lowest))

    size = f'width="{WIDTH}" height="{foot + BOTTOM}"'
    font = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
        _box(0, 0, WIDTH, foot + BOTTOM, "#fff"),
        _text(10, 18, "How many times as fast as the best peer opkiln is", 'font-weight="bold"'),
        _text(10, 34, "A tick is the target, and an orange bar falls short of it."),
    ]
    for ratio in (2.0**power for power in range(lowest, highest + 1)):
        parts.append(_box(place(ratio), TOP, 1, foot - TOP + 4, RULE))
        label = f"{ratio:g}\N{MULTIPLICATION SIGN}"
        parts.append(_text(place(ratio), foot + 18, label, 'text-anchor="middle"'))
    for row, target in enumerate(targets):
        top = TOP + ROW * row
        start, end = sorted([place(1), place(target.ratio)])
        parts += [
            _text(10, top + 14, target.label),
            _box(start, top + 4, max(end - start, 2), 12, HOLDS if target.holds else FALLS_SHORT),
            _box(place(target.limit), top + 2, 1, 16, INK),
            _text(WIDTH - 10, top + 14, report.times(target.ratio), 'text-anchor="end"'),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, style: str = "") -> str:
    attributes = f'x="{x}" y="{y}" {style}'.strip()
    return f"<text {attributes}>{escape(text)}</text>"
