"""The pinned Codex, set up so that it talks to nothing but the scripted model."""

import os

from codex_cli_bin import bundled_codex_path

# To run the tests against another release, name its binary in this variable.
CODEX = os.environ.get("TEST_CODEX") or str(bundled_codex_path())

CONFIG = """\
model = "mock-model"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
chatgpt_base_url = "http://127.0.0.1:{port}/"
[analytics]
enabled = false
[feedback]
enabled = false
[features]
plugins = false
remote_plugin = false
apps = false
daemon_updates = false
shell_snapshot = false
[model_providers.mock]
name = "mock"
base_url = "http://127.0.0.1:{port}/v1"
wire_api = "responses"
"""


def make_codex_home(folder, model_port, extra=""):
    """Write a CODEX_HOME, and return the environment that selects it. `extra` is appended TOML."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").write_text(CONFIG.format(port=model_port) + extra)
    return {"CODEX_HOME": str(folder)}
