"""One chart: senpid against the best peer, for every row that has one."""

import math
from html import escape

from tests.bench.report import figure
from tests.bench.rows import SENPID

WIDTH, LINE, TOP = 1100, 20, 84
LABELS_END, BARS_START, BARS_END = 440, 450, 810
WORST, BEST = 1 / 10, 300
TICKS = (1 / 10, 1 / 3, 1, 3, 10, 30, 100, 300)
AHEAD, BEHIND, INK, FAINT, GRID = "#1f6fb5", "#c8551b", "#1f2328", "#59636e", "#dfe3e8"
TIMES = "\N{MULTIPLICATION SIGN}"


def _x(advantage):
    position = math.log(min(max(advantage, WORST), BEST) / WORST) / math.log(BEST / WORST)
    return round(BARS_START + position * (BARS_END - BARS_START), 1)


def _text(x, y, words, colour=INK, anchor="start", more=""):
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def _times(advantage):
    return f"{max(advantage, 1 / advantage):.{0 if advantage >= 10 or advantage <= 0.1 else 1}f}{TIMES}"


def _bar(row, y):
    peer = row.best_peer
    advantage = 1 / row.ratio(peer)
    left, right = sorted((_x(1), _x(advantage)))
    colour = AHEAD if advantage >= 1 else BEHIND
    figures = f"{figure(row.value(SENPID))} vs {figure(row.value(peer))} {row.unit} ({peer})"
    return [
        _text(LABELS_END, y, row.name.replace("`", "") + (" *" if row.unlike else ""), anchor="end"),
        f'<rect x="{left}" y="{y - 11}" width="{max(right - left, 1):.1f}" height="14" fill="{colour}"/>',
        _text(right + 5, y, _times(advantage), colour),
        _text(WIDTH - 16, y, figures, FAINT, "end"),
    ]


def draw(groups, caption):
    """`groups` maps a title to its rows."""
    marks, y = [], TOP
    for title, rows in groups.items():
        if rows := [row for row in rows if row.best_peer and row.value(SENPID)]:
            y += LINE + 6
            marks.append(_text(LABELS_END, y, title, anchor="end", more=' font-weight="bold"'))
            for row in rows:
                y += LINE
                marks += _bar(row, y)
    grid = []
    for tick in TICKS:
        colour = INK if tick == 1 else GRID
        grid.append(f'<line x1="{_x(tick)}" x2="{_x(tick)}" y1="{TOP + 6}" y2="{y + 8}" stroke="{colour}"/>')
        grid.append(_text(_x(tick), TOP, "same" if tick == 1 else f"{max(tick, 1 / tick):g}{TIMES}", FAINT, "middle"))
    height = y + 48
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
            ' font-family="Helvetica, Arial, sans-serif" font-size="12" role="img">',
            "<title>senpid against the best peer</title>",
            f'<rect width="{WIDTH}" height="{height}" fill="#ffffff"/>',
            _text(16, 30, "senpid against the best peer", more=' font-size="18" font-weight="bold"'),
            _text(16, 50, "Ratios of medians, on a log scale. * marks unlike work, which the tables describe.", FAINT),
            _text(_x(1) - 8, TOP - 20, "peer is better", BEHIND, "end"),
            _text(_x(1) + 8, TOP - 20, "senpid is better", AHEAD),
            *grid,
            *marks,
            _text(16, height - 14, caption, FAINT),
            "</svg>\n",
        ]
    )
