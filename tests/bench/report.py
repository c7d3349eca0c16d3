"""Results as Markdown tables."""

import re

from tests.bench.rows import CODEXES, PEERS, SENPID, Kind


def figure(value):
    """Three significant digits are more than any run can repeat."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def comparison(ratio):
    return f"{figure(1 / ratio)}x better" if ratio <= 1 else f"{figure(ratio)}x worse"


def _cell(row, side):
    samples = row.samples.get(side, "")
    return samples[:40] if isinstance(samples, str) else f"{figure(row.value(side))} {row.unit}".strip()


def _verdict(row):
    """The target and how it went; or, for a row with a baseline and no target, the ratio to that."""
    baseline = next((side for side in row.samples if side not in (SENPID, *PEERS)), None)
    if row.target is None:
        return "", f"{figure(row.ratio(baseline))}x {baseline} ({_cell(row, baseline)})" if baseline else ""
    limit, against = row.target.limit, row.target.against
    unproven = "not counted, as it beats the floor" if row.beats_its_floor else "no figure to compare"
    word = {True: "met", False: "**missed**", None: unproven}[row.met]
    if against is None:
        return f"≤ {limit:g} {row.unit}".strip(), word
    named = against if against in PEERS else f"{against} ({_cell(row, against)})"
    if limit < 1:
        return f"{1 / limit:g}x better than {named}", word + (f": {figure(1 / row.outcome)}x" if row.outcome else "")
    return f"≤ {limit:g}x {named}", word + (f": {figure(row.outcome)}x" if row.outcome else "")


def _markdown(lines):
    """The first line is the head. A column that has nothing else is left out."""
    lines = [[re.sub(r"(?<=\d)x\b", "\N{MULTIPLICATION SIGN}", str(cell)) for cell in line] for line in lines]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    for column in padded:
        column.insert(1, "-" * len(column[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))


def table(title, rows):
    lines = [["", SENPID, *PEERS, "Against the best peer", "Target", "Result", "Unlike work"]]
    for row in rows:
        ratio = row.best_peer and row.ratio(row.best_peer)
        cells = [_cell(row, side) for side in (SENPID, *PEERS)]
        lines.append([row.name, *cells, comparison(ratio) if ratio else "", *_verdict(row), row.unlike])
    return f"### {title}\n\n{_markdown(lines)}"


def caption(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']}, {machine['cores']} cores, {machine['memory_gib']} GiB, {machine['system']}, "
        f"Python {machine['python']}; {versions}"
    )


def headlines(groups, machine):
    lines = [[f"On {machine['cores']} cores, with a scripted model", SENPID, "The best peer", "Unlike work"]]
    for row in (row for rows in groups.values() for row in rows if row.headline and row.best_peer):
        peer = row.best_peer
        named = f"Codex {machine['versions'][peer]}" if peer in CODEXES else peer
        lines.append([row.headline, _cell(row, SENPID), f"{_cell(row, peer)} ({named})", row.unlike])
    return _markdown(lines)


def summary(groups, machine, unfinished):
    """`groups` maps a title to its rows, and `unfinished` has the titles of those that failed."""
    rows = [row for rows in groups.values() for row in rows]
    rivalled = [row for row in rows if row.best_peer]
    won = [row for row in rivalled if row.ratio(row.best_peer) < 1]
    counts = [["Targets against", "Met", "Missed", "Not counted"]]
    for kind in Kind:
        verdicts = [row.met for row in rows if row.target and row.target.kind is kind]
        counts.append([kind, *(verdicts.count(verdict) for verdict in (True, False, None))])
    misses = [
        [f"{title}: {row.name}", *_verdict(row)] for title, rows in groups.items() for row in rows if row.met is False
    ]
    parts = [
        f"{caption(machine)}.\n",
        *(f"**{title}** did not finish, so some of its rows are missing.\n" for title in unfinished),
        f"Of the {len(rivalled)} rows that have a peer, senpid wins {len(won)}, and a peer wins "
        f"{len(rivalled) - len(won)}. In {sum(bool(row.unlike) for row in won)} of senpid's wins, "
        "the two sides do unlike work, which is described beside the figure.\n",
        _markdown(counts),
        *([_markdown([["Missed", "Target", "Result"], *misses])] if misses else []),
    ]
    return "\n".join(parts)
