"""Config, flags and the backend's environment, from clean input to random bytes."""

import contextlib
import json
import logging
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from senpid.errors import ConfigError
from senpid.instance.address import parse_address
from senpid.instance.durations import NEVER, format_duration, parse_duration
from senpid.instance.environment import backend_environment, read_env_file
from senpid.instance.paths import Instance
from senpid.instance.settings import load_settings
from senpid.instance.text import printable, redact
from senpid.protocol import envelope, limits
from senpid.protocol.errors import RpcError
from senpid.supervisor import logs

reusing_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
CLEAN = '[instances.default]\nbackend = "codex"  # café\nidle_timeout = "90s"\nenv = { A = "b" }\n'


@pytest.fixture
def instance(scratch):
    return Instance("default", scratch, scratch, scratch)


def loaded(instance, config, **flags):
    instance.config_file.write_bytes(config if isinstance(config, bytes) else config.encode())
    return load_settings(instance, flags)


@pytest.mark.parametrize(
    "saved", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), CLEAN[:-1]]
)
def test_a_config_means_the_same_however_it_was_saved(instance, saved):
    assert loaded(instance, saved) == loaded(instance, CLEAN)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[instances.default]\n\nidle_timout = "1m"', [":3:", "did you mean 'idle_timeout'"]),
        ('backend = "codex"', [":1:", "belongs under [instances.default]"]),
        ('[model]\nname = "m"\n[instances.work]\nidle_timeout = 10', [":4:", "instances.work.idle_timeout", "string"]),
        ('[instances.default]\nlisten = "ws://127.0.0.1:1"', [":2:", "[list]"]),
        ('[instances.default]\nbackend = "cursor"', ["'cursor' is not one of"]),
        ('[model]\napi = "Messages"', [":2:", "'Messages' is not one of chat, responses, messages"]),
        ('[mcp_servers.a]\ncommand = "a"\ntools.b.approval_mode = "yes"', [":3:", "'yes' is not one of auto"]),
        ('[instances.default]\nhang_timeout = "0s"', ["hang_timeout", "too short"]),
        ('[instances.default]\ncommand = ["server"]', ["{socket}"]),
        ("\n\n[model\n", ["not valid TOML", "line 3"]),
        ("a = " + "[" * 5000, ["nested too deeply"]),
        (CLEAN.encode("utf-16"), ["save it as UTF-8"]),
        ("#" * 2_000_000, ["larger than 1 MiB"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_config_gets_one_line_that_names_the_cause(instance, config, words):
    with pytest.raises(ConfigError) as raised:
        loaded(instance, config)
    assert all(word in str(raised.value) for word in words) and "\n" not in str(raised.value), raised.value


def test_flags_beat_the_file_and_a_backend_takes_its_command_along(instance):
    config = '[instances.default]\ncommand = ["./serve", "{socket}"]\nidle_timeout = "1h"\nenv_file = "keys"'
    configured = loaded(instance, config)
    assert (configured.kind.name, configured.command[0]) == ("command", f"{instance.config_root}/serve")
    assert configured.env_file == f"{instance.config_root}/keys"
    flagged = loaded(instance, config, backend="senpi")
    assert (flagged.command[0], flagged.idle_timeout, flagged.overridden) == ("senpi", 3600, ("command",))
    assert [loaded(instance, "", backend=kind).idle_timeout for kind in ("codex", "senpi")] == [600, NEVER]


def test_the_backend_gets_the_baseline_and_what_its_config_names(instance, scratch):
    (scratch / "config.d").mkdir()
    (scratch / "config.d" / "config.toml").write_text('[model_providers.p]\nenv_key = "PROVIDER_KEY"')
    (scratch / "keys").write_bytes(
        b'\xef\xbb\xbf# keys\r\nexport A="x y" # why\r\nB = p#q # why\r\n\r\nC=\r\nD= # fill in'
    )
    kept = {"HOME": "/h", "LC_TIME": "C", "https_proxy": "p", "PROVIDER_KEY": "k", "EXTRA_1": "e"}
    kept["CODEX_HOME"] = str(scratch / "config.d")
    dropped = {"VIRTUAL_ENV": "/p/.venv", "STRIPE_API_KEY": "s", "PYTHONPATH": "/p", "NOTIFY_SOCKET": "/n"}
    environ = kept | dropped | {"PATH": "/p/.venv/bin:node_modules/.bin::/usr/bin"}
    config = '[instances.default]\nbackend = "codex"\npass_env = ["EXTRA_*"]\nenv_file = "keys"\nenv = { C = "c" }'
    assert backend_environment(instance, loaded(instance, config), environ) == kept | {
        "PATH": "/usr/bin",
        "A": "x y",
        "B": "p#q",
        "C": "c",
        "D": "",
    }
    everything = backend_environment(instance, loaded(instance, "", command=["x", "{socket}"]), environ)
    assert environ.keys() - everything.keys() == {"NOTIFY_SOCKET"}


@pytest.mark.parametrize(("text", "seconds"), [("250ms", 0.25), ("1.5h", 5400), ("1h30m", 5400), (" 10 M", 600)])
def test_durations(text, seconds):
    assert parse_duration(text, "x") == parse_duration(format_duration(seconds), "x") == seconds


def test_secrets_and_control_characters_do_not_pass():
    line = 'Authorization: Bearer abcdefgh1 api_key="abcdefgh2" sk-abcdefgh3abcdefgh http://u:abcdefgh4@h abcdefgh5'
    assert "abcdefgh" not in redact(line, ["abcdefgh5"]) and redact("token: none, used 5") == "token: none, used 5"
    assert printable("a\x1b]0;x\x07\r\x9b\u202e\tb\n") == "a\\x1b]0;x\\x07\\r\\x9b\\u202e\tb\n"


def test_the_log_is_rotated_and_stays_private(scratch, monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 1000)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    logs.log_to(scratch / "log", stderr=False)
    for _ in range(200):
        logging.getLogger("backend").info("a line")
    logging.root.handlers[0].close()
    files = [path.stat() for path in scratch.glob("log*")]
    assert len(files) == 3 and all(file.st_size <= 1000 and file.st_mode & 0o777 == 0o600 for file in files)


@given(st.text() | st.from_regex(r"[0-9.]{0,12} ?[mshd]{0,2}", fullmatch=True))
def test_any_duration_is_positive_or_refused(text):
    with contextlib.suppress(ConfigError):
        assert parse_duration(text, "x") > 0


@given(
    st.text()
    | st.from_regex(r"(ws|unix)://[\[\]0-9a-f:./%]{0,20}", fullmatch=True)
    | st.builds("ws://{}:{}".format, st.ip_addresses(v=4), st.integers(0, 70000))
)
def test_any_listen_url_round_trips_or_is_refused(url):
    with contextlib.suppress(ConfigError):
        address = parse_address(url, Path("/s"))
        assert parse_address(address.url, Path("/s")) == address


KEYS = st.sampled_from(
    ["backend", "command", "listen", "ws_auth", "idle_timeout", "env", "pass_env", "env_file", "name", "base_url", "x"]
)
VALUES = st.sampled_from(
    ["1", "true", "[]", '[""]', '["\\u0000{socket}"]', "{}", '{ "" = "" }', '"~x/\\u0000"', "1979-05-27"]
)
LINES = st.sampled_from(["[instances.default]", "[model]", "[mcp_servers.a]", "[[instances]]"]) | st.builds(
    "{} = {}".format, KEYS, VALUES | st.text(max_size=8).map(json.dumps)
)


@reusing_folder
@given(st.binary() | st.lists(LINES, max_size=3).map(lambda lines: "\n".join(["[instances.default]", *lines])))
def test_any_config_loads_or_is_refused(instance, config):
    with contextlib.suppress(ConfigError):
        shown = loaded(instance, config).shown()
        assert shown["listen"] and "\\u0000" not in json.dumps(shown)


@reusing_folder
@given(st.binary() | st.text("AB='\" #\\\n\0", max_size=20).map(str.encode))
def test_any_env_file_gives_variables_or_is_refused(scratch, content):
    (scratch / "env").write_bytes(content)
    with contextlib.suppress(ConfigError):
        assert all(name.isidentifier() and "\0" not in value for name, value in read_env_file(scratch / "env").items())


FIELD_NAMES = """threadId cwd config sandbox sandboxPolicy type permissions environments capabilities clientInfo name
version optOutNotificationMethods limit watchId enablement collaborationMode settings sandbox_workspace_write"""
FIELDS = st.sampled_from(FIELD_NAMES.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "thread-0", "/", "readOnly"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=10,
)


@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_any_frame_is_an_envelope_or_an_error(frame):
    try:
        assert isinstance(envelope.parse(frame), envelope.Envelope)
    except RpcError as error:
        assert error.code in (-32700, -32600)


@given(st.integers(120, 135), st.text('[]{}"\\a', max_size=300), st.booleans())
def test_nesting_counts_brackets_outside_strings_only(depth, text, as_objects):
    value = text
    for _ in range(depth):
        value = {text: value, "": ""} if as_objects and text else [text, value]
    with pytest.raises(RpcError) if depth > limits.MAX_REQUEST_NESTING else contextlib.nullcontext():
        envelope.check_nesting(json.dumps(value).encode())
