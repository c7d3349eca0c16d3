"""A run's results on disk: the JSON, and the page, the chart and the README's table that are made from it."""

import json
import os
import platform
import re
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

import psutil

from senpid import __version__
from tests.bench import chart, report
from tests.bench.groups import GROUPS
from tests.bench.rows import SENPID, Kind, Row, Target

FORMAT = 2
DOCS = Path(__file__).parents[2] / "docs"
TABLES = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.S)


def describe_machine(codexes, managers):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {SENPID: __version__}
    for side, program in codexes.items():
        with tempfile.TemporaryDirectory(dir="/var/tmp") as home:  # Codex writes there even for this
            own = os.environ | {"HOME": home, "CODEX_HOME": home}
            versions[side] = subprocess.check_output([program, "--version"], env=own, text=True).split()[-1]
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


class Results:
    """All files are written after each group, so a run that is cut short keeps what it has."""

    def __init__(self, folder, machine):
        self.folder, self.machine = folder, machine
        self.groups = {}

    def keep_earlier(self):
        """Take over the groups in the folder. False if it has none from this machine and these versions."""
        file = self.folder / "performance.json"
        earlier = json.loads(file.read_text()) if file.exists() else {}
        if (earlier.get("format"), earlier.get("machine")) == (FORMAT, self.machine):
            self.groups = earlier["groups"]
        return bool(self.groups)

    def add(self, name, title, rows, **facts):
        self.groups[name] = {"title": title, **facts, "rows": [_as_json(row) for row in rows]}
        self.groups = {name: self.groups[name] for name in GROUPS if name in self.groups}
        whole = {"format": FORMAT, "machine": self.machine, "groups": self.groups}
        tables = [report.table(title, rows) for title, rows in self._rows().items()]
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "performance.json").write_text(json.dumps(whole, indent=1, ensure_ascii=False) + "\n")
        (self.folder / "performance.svg").write_text(chart.draw(self._rows(), report.caption(self.machine)))
        _fill(DOCS / "performance.md", "\n".join([self.summary(), *tables]), self.folder)
        _fill(DOCS.parent / "README.md", report.headlines(self._rows(), self.machine), self.folder)

    def summary(self):
        unfinished = [group["title"] for group in self.groups.values() if not group["finished"]]
        return report.summary(self._rows(), self.machine, unfinished)

    def _rows(self):
        return {group["title"]: [*map(_from_json, group["rows"])] for group in self.groups.values() if group["rows"]}


def _fill(page, text, folder):
    """Put `text` between the page's marks: in place when publishing, and otherwise in a copy."""
    (page if folder == DOCS else folder / page.name).write_text(TABLES.sub(lambda _: text, page.read_text()))


def _as_json(row):
    def summary(side, samples):
        if isinstance(samples, str):
            return {"failed": samples}
        figures = {"median": row.value(side), "min": min(samples), "max": max(samples)}
        return {name: round(value, 5) for name, value in figures.items()} | {"samples": len(samples)}

    target = row.target
    return {
        "name": row.name,
        "unit": row.unit,
        "unlike": row.unlike,
        "headline": row.headline,
        "sides": {side: summary(side, samples) for side, samples in row.samples.items()},
        "senpid_over": {side: round(row.ratio(side), 4) for side in row.samples if side != SENPID and row.value(side)},
        "target": target
        and {"limit": target.limit, "against": target.against, "kind": target.kind.name.lower(), "met": row.met},
    }


def _from_json(row):
    """Each side has its median for its only sample."""
    samples = {side: [got["median"]] if "median" in got else got["failed"] for side, got in row["sides"].items()}
    target = (stored := row["target"]) and Target(stored["limit"], stored["against"], Kind[stored["kind"].upper()])
    return Row(row["name"], samples, target, row["unit"], row["unlike"], row["headline"])
