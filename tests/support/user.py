"""An instance in the usual folders of a private home, as a user with no SENPID_HOME has it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from senpid.instance.paths import Instance
from tests.support.daemon import SENPID, Senpid
from tests.support.pages import run_shell


class User(Senpid):
    """`prefix` runs before each command, and `program` is how senpid is run."""

    def __init__(self, folder, home_name="home"):
        super().__init__(folder)
        self.prefix, self.program = [], [SENPID]
        self.user_home = home = folder / home_name
        home.mkdir(exist_ok=True)
        del self.env["SENPID_HOME"]
        self.env |= {"HOME": str(home), "PATH": f"{Path(SENPID).parent}{os.pathsep}{self.env['PATH']}"}
        roots = [".config", ".local/state", ".local/share"]
        if sys.platform == "darwin":
            roots = ["Library/Application Support"] * 3
        self.instance = Instance("default", *(home / root / "senpid" for root in roots))
        self.home, self.url = self.instance.config_root, f"unix://{self.instance.socket}"

    def spawn(self, *words, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.project, "text": True} | pipes | options
        argv = [*self.prefix, *self.program, *map(str, words)]
        return subprocess.Popen(argv, env=self.env | (env or {}), **options)

    def shell(self, script, env=None, **options):
        return run_shell(script, env=self.env | (env or {}), cwd=self.project, prefix=self.prefix, **options)

    def install(self, *words, **options):
        return json.loads(self.run("service", "install", "--json", *words, **options).stdout)

    def findings(self, **options):
        """What `doctor` has to say against the set-up, by check."""
        checks = self.json("doctor", check=False, **options)["checks"]
        assert all(check["fix"] for check in checks if check["level"] != "ok")
        return {check["check"]: check for check in checks if check["level"] != "ok"}
