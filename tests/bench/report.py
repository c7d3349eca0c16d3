"""Results as Markdown tables and as JSON."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

import psutil

from tests.bench.rows import PEERS, SENPID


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
    word = {True: "met", False: "**missed**", None: "no figure to compare"}[row.met]
    if against is None:
        return f"≤ {limit:g} {row.unit}".strip(), word
    if limit < 1:
        return f"{1 / limit:g}x better than {against}", word + (f": {figure(1 / row.outcome)}x" if row.outcome else "")
    named = against if against in PEERS else f"{against} ({_cell(row, against)})"
    return f"≤ {limit:g}x {named}", word + (f": {figure(row.outcome)}x" if row.outcome else "")


def table(title, rows):
    lines = [["", SENPID, *PEERS, "Against the best peer", "Target", "Result"]]
    for row in rows:
        ratio = row.best_peer and row.ratio(row.best_peer)
        cells = [_cell(row, side) for side in (SENPID, *PEERS)]
        lines.append([row.name, *cells, comparison(ratio) if ratio else "", *_verdict(row)])
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    for column in padded:
        column.insert(1, "-" * len(column[0]))
    text = "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
    return f"### {title}\n\n" + re.sub(r"(?<=\d)x\b", "\N{MULTIPLICATION SIGN}", text) + "\n"


def describe_machine(managers):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"senpid": metadata.version("senpid"), "Codex": metadata.version("openai-codex")}
    if "supervisord" in managers:
        versions["supervisord"] = metadata.version("supervisor")
    if "pm2" in managers:
        node = "console.log(require(require('fs').realpathSync(process.argv[1]) + '/../../package.json').version)"
        versions["pm2"] = subprocess.check_output(
            ["sh", "-c", 'node -e "$0" "$(command -v pm2)"', node], text=True
        ).strip()
    return {
        "processor": processor[1] if processor else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.release().partition('-')[0]}",
        "python": platform.python_version(),
        "versions": versions,
    }


def caption(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']}, {machine['cores']} cores, {machine['memory_gib']} GiB, {machine['system']}, "
        f"Python {machine['python']}; {versions}"
    )


def as_json(row):
    def summary(side, samples):
        if isinstance(samples, str):
            return {"failed": samples}
        figures = {"median": row.value(side), "min": min(samples), "max": max(samples)}
        return {name: round(value, 4) for name, value in figures.items()} | {"samples": len(samples)}

    target = row.target and {"limit": row.target.limit, "against": row.target.against, "met": row.met}
    return {
        "name": row.name,
        "unit": row.unit,
        "sides": {side: summary(side, samples) for side, samples in row.samples.items()},
        "senpid_over": {side: round(row.ratio(side), 4) for side in row.samples if side != SENPID and row.value(side)},
        "target": target,
    }
