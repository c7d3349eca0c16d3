"""The manual's recipes for `notify`, with a stand-in for the desktop and a local server for the phone's."""

import json
import os
import shutil
import socket
import subprocess
import tomllib

import pytest

from tests.support.pages import examples
from tests.support.waiting import DEADLINE

pytestmark = pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs jq and curl")
EXAMPLES = examples("jobs.md")
EVENT = json.loads(*EXAMPLES["Events"]) | {"cwd": '/srv/@a "b" $(c)'}


def start(recipe, event, **options):
    command = tomllib.loads(recipe)["instances"]["default"]["notify"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)
    with process.stdin:
        process.stdin.write(json.dumps(event) + "\n")
    return process


def test_the_desktop_gets_the_folder_as_one_argument(scratch):
    for program, recipe in zip(("notify-send", "osascript"), EXAMPLES["On a desktop"], strict=True):
        (scratch / program).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (scratch / program).chmod(0o755)
        with start(recipe, EVENT, env={"PATH": f"{scratch}{os.pathsep}{os.environ['PATH']}"}) as process:
            assert process.stdout.read().splitlines()[-1] == f"needs_input in {EVENT['cwd']}"


def test_the_phone_is_told_of_jobs_only():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(DEADLINE)
        recipe = EXAMPLES["On a phone"][0].replace("https://ntfy.sh", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert recipe.count("://") == recipe.count("://127.0.0.1:") == 1
        with start(recipe, EVENT | {"job": False}) as process:
            assert process.wait(DEADLINE) == 0
        with start(recipe, EVENT) as process, server.accept()[0] as phone:
            phone.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            request = phone.makefile("rb").read().decode()
        assert process.returncode == 0 and request.startswith("POST /YOUR-TOPIC ")
        assert request.endswith('\r\n\r\nneeds_input in @a "b" $(c)')
