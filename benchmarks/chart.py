"""A bar chart of each network's ratio to the fastest peer, as SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from benchmarks.report import is_loss

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 720, 180, 675, 78, 30, 11
SERIES = {"1 thread": "#2f7ed8", "2 threads": "#e08a1e"}
TITLE = "The fastest peer's time over cycnn's, at batch 1"
# It brings its own background, since a page's theme need not be the one that an SVG is told of.
STYLE = (
    "text{font:13px sans-serif;fill:#24292f}.v{font-size:11px}.loss{fill:#c1121f;font-weight:bold}"
)


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{more and " "}{more}>{escape(text, False)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def draw(ratios: Mapping[str, Sequence[float | None]]) -> str:
    """Draw a bar for each of `SERIES`, best network first. A missing ratio has no bar."""
    rows = sorted(ratios.items(), key=lambda row: -math.prod(ratio or 0 for ratio in row[1]))
    halves = math.ceil(2 * max(1, *(ratio or 0 for _, pair in rows for ratio in pair)))
    scale, bottom = (RIGHT - LEFT) * 2 / halves, TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        f'viewBox="0 0 {WIDTH} {bottom + 30}" role="img">',
        f"<title>{TITLE}</title><style>{STYLE}</style>",
        '<rect width="100%" height="100%" rx="8" fill="#f6f8fa"/>',
        _text(LEFT, 24, TITLE, 'style="font-weight:bold"'),
        _text(LEFT + scale + 6, TOP - 10, "cycnn is faster →"),
        _text(LEFT + scale - 6, TOP - 10, "← slower", 'text-anchor="end"'),
    ]
    for number, (label, colour) in enumerate(SERIES.items()):
        x = LEFT + 100 * number
        parts += [_box(x, 35, BAR, BAR, colour), _text(x + 16, 45, label)]
    for half in range(halves + 1):
        x = LEFT + scale * half / 2
        parts.append(_box(x, TOP - 4, 1, bottom - TOP + 4, "#dde2e7"))
        parts.append(_text(x, bottom + 17, f"{half / 2:g}x", 'text-anchor="middle"'))
    labels = []
    for number, (name, pair) in enumerate(rows):
        y = TOP + ROW * number
        labels.append(_text(LEFT - 8, y + BAR + 5, name, 'text-anchor="end"'))
        for ratio, colour in zip(pair, SERIES.values(), strict=True):
            if ratio:
                parts.append(_box(LEFT, y, scale * ratio, BAR, colour))
            kind = 'class="v"' if ratio and not is_loss(ratio) else 'class="v loss"'
            x = LEFT + scale * max(ratio or 0, 1) + 5  # clear of the line at 1
            labels.append(_text(x, y + BAR - 1, f"{ratio:.2f}" if ratio else "no time", kind))
            y += BAR + 1
    parts.append(_box(LEFT + scale, TOP - 22, 1, bottom - TOP + 22, "#24292f"))
    return "\n".join([*parts, *labels, "</svg>\n"])
