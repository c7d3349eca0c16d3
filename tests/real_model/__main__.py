"""Three small tasks for a real model, on llama.cpp by each API and on Ollama, beside Codex. Then an overlong prompt.

It needs llama-server, llama-quantize and ollama on PATH, and takes most of an hour on two cores. Each task runs once,
at temperature 0, and is printed as it came out. The model is small, so a failed task need not be a fault of senpid's.
"""

import argparse
import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from tests.real_model import weights
from tests.support import peer
from tests.support.daemon import Senpid
from tests.support.waiting import wait_until

HERE = Path(__file__).parent
RUNS = ("chat", "responses", "messages", "ollama", "overflow", "codex", "codex-ollama")
FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "notes.txt": "The release is called Marigold.\n",
    "check.py": 'open("checked", "w").close()\nprint("3 tests passed")\n',
}


def adds(project, answer):
    test = [sys.executable, "-B", "-c", "import calc; assert calc.add(2, 3) == 5"]
    return subprocess.run(test, cwd=project, capture_output=True).returncode == 0


TASKS = {
    "read": ("Read notes.txt. What is the release called?", lambda project, answer: "marigold" in answer.lower()),
    "fix": ("calc.py has a bug: it says `a - b` where it should say `a + b`. Fix it.", adds),
    "test": (
        "Run the tests with the command `python3 check.py`.",
        lambda project, answer: (project / "checked").exists(),
    ),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.real_model", description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"of {', '.join(RUNS)} [default: all]")
    parser.add_argument("--gguf", type=Path, default=Path("build/smollm2-q8.gguf"), help="made if it is missing")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--patience", type=float, default=900, help="seconds for one task [900]")
    options = parser.parse_args()
    if unknown := set(options.runs) - set(RUNS):
        parser.error(f"there is no run {min(unknown)!r}")
    if missing := [name for name in ("llama-server", "llama-quantize", "ollama") if not shutil.which(name)]:
        parser.error(f"{missing[0]} is not on PATH")
    return options


def is_up(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/v1/models"):
        return True
    return False


@contextlib.contextmanager
def serving(run, folder, options):
    """A model server of our own, on a free port. Codex's prompt gets all the context that the model has."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    if is_ollama := run in ("ollama", "overflow", "codex-ollama"):
        command = ["ollama", "serve"]
        env |= {"OLLAMA_CONTEXT_LENGTH": "8192"} if "codex" in run else {}
    else:
        command = ["llama-server", "-m", options.gguf, "--port", port, "-t", options.threads, "-np", 1, "-n", 300]
        command += ["-c", 8192 if run == "codex" else 4096, "--temp", 0, "--chat-template-file", HERE / "smollm2.jinja"]
    with (
        open(folder / "server.log", "w") as log,
        psutil.Popen(list(map(str, command)), env=env, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(lambda: is_up(port), 120)
            if is_ollama:
                template = (HERE / "smollm2.gotmpl").read_text()
                lines = [f"FROM {options.gguf.resolve()}", f'TEMPLATE """{template}"""', "PARAMETER num_predict 300"]
                (folder / "Modelfile").write_text("\n".join([*lines, f"PARAMETER num_thread {options.threads}"]))
                subprocess.run(["ollama", "create", "mock-model"], cwd=folder, env=env, check=True, capture_output=True)
            yield argparse.Namespace(port=port, log=folder / "server.log")
        finally:
            for process in [*server.children(recursive=True), server]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


async def turn(client, thread, prompt):
    """Prints what happened, and returns the answer."""
    since = len(client.frames)
    turn_id = await client.start_turn(thread, prompt)
    try:
        ending = await client.ending(turn_id, since)
    except AssertionError:
        await client.call("turn/interrupt", {"threadId": thread, "turnId": turn_id})
        ending = {"error": {"message": "it ran out of time"}}
    for item in (event["item"] for event in client.events("item/completed", since)):
        if item["type"] != "userMessage":
            shown = [item.get(key) for key in ("text", "command", "aggregatedOutput", "changes") if item.get(key)]
            print(f"      {item['type']}: {shown!r:.300}")
    if ending["error"]:
        print(f"      failed: {ending['error']['message']:.600}")
    return client.answer_of(turn_id, since)


async def work(run, senpid, server):
    async with senpid.peer() as client:

        async def new_thread():
            shutil.rmtree(senpid.project)
            senpid.project.mkdir()
            for name, text in FILES.items():
                (senpid.project / name).write_text(text)
            return await client.start_thread(cwd=str(senpid.project), sandbox="workspace-write", approvalPolicy="never")

        if run == "overflow":
            thread = await new_thread()
            answer = await turn(client, thread, f"{' '.join(map(str, range(1500)))}\nWhat was the first number?")
            later = await turn(client, thread, "Never mind. What is the capital of France?")
            cuts = server.log.read_text().count("truncating input prompt")
            print(f"{run}: {'ok' if not answer and later and not cuts else 'FAILED'}, with {cuts} cuts in Ollama's log")
            return
        for task, (prompt, is_done) in TASKS.items():
            began = time.monotonic()
            done = is_done(senpid.project, await turn(client, await new_thread(), prompt))
            print(f"{run}, {task}: {'ok' if done else 'FAILED'} in {time.monotonic() - began:.0f} s")


def main():
    options = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    peer.DEADLINE = options.patience
    if not options.gguf.exists():
        weights.fetch(options.gguf)
    for run in options.runs or RUNS:
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as name,
            serving(run, Path(name), options) as server,
            Senpid(Path(name)) as senpid,
        ):
            if "codex" in run:
                senpid.use("codex", server)
            else:
                api = run if run in ("responses", "messages") else "chat"
                senpid.run("setup", "--url", f"http://127.0.0.1:{server.port}/v1", "--api", api)
                # A larger context_window than the server has, as people are apt to set, must do no harm.
                senpid.configure(senpid.instance.config_file.read_text() + "temperature = 0\ncontext_window = 32768\n")
            senpid.start()
            asyncio.run(work(run, senpid, server))


if __name__ == "__main__":
    main()
