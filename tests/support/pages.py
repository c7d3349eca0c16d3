"""The examples in the docs, so that tests run the very text that users read."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(page):
    """The fenced blocks of a page under docs/, by the heading above them."""
    found, heading = {}, None
    for match in re.finditer(r"^#+ ([^\n]+)$|^```\w*\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S):
        if match[1]:
            heading = match[1]
        else:
            found.setdefault(heading, []).append(match[2])
    return found


def run_shell(script, *, env, cwd, prefix=(), stdin=""):
    """Run a block that must succeed, line by line, and return its stdout."""
    argv = [*prefix, "bash", "-euc", script]
    done = subprocess.run(argv, env=env, cwd=cwd, input=stdin, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout
