"""Checks frames against the schema that the pinned Codex generates.

    check_reply("thread/start", frame["result"])
    check_frame(notification_or_server_request)

Each raises AssertionError. The schema is generated once in each test process, in about 0.1 s.
"""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

import jsonschema

from tests.support.codex import CODEX

# The methods whose result type is not named after their params type.
RESULT_TYPES = {
    "account/rateLimits/read": "GetAccountRateLimitsResponse",
    "account/usage/read": "GetAccountTokenUsageResponse",
    "config/batchWrite": "ConfigWriteResponse",
    "config/value/write": "ConfigWriteResponse",
    "configRequirements/read": "ConfigRequirementsReadResponse",
    "remoteControl/status/read": "RemoteControlStatusReadResponse",
}


@functools.cache
def definitions():
    with tempfile.TemporaryDirectory() as folder:
        command = [CODEX, "app-server", "generate-json-schema", "--experimental"]
        home = {"HOME": folder, "CODEX_HOME": folder}
        Path(folder, "config.toml").write_text("check_for_update_on_startup = false\n")
        subprocess.run([*command, "--out", f"{folder}/out"], env=home, check=True, capture_output=True)
        return json.loads(Path(folder, "out/codex_app_server_protocol.schemas.json").read_text())["definitions"]


@functools.cache
def variants(union):
    """The members of ClientRequest, ServerRequest or ServerNotification, by method."""
    return {member["properties"]["method"]["enum"][0]: member for member in definitions()[union]["oneOf"]}


def _validator(schema):
    return jsonschema.Draft7Validator({"definitions": definitions(), "allOf": [schema]})


@functools.cache
def _frame_validator(union, method):
    assert method in variants(union), f"Codex has no {union} called {method}"
    return _validator(variants(union)[method])


def _params_type(method):
    params = variants("ClientRequest")[method]["properties"]["params"]
    return params.get("anyOf", [params])[0].get("$ref", "").rpartition("/")[2]


@functools.cache
def _result_validator(method):
    name = RESULT_TYPES.get(method) or _params_type(method).removesuffix("Params") + "Response"
    return _validator({"$ref": f"#/definitions/{'v2/' * (name in definitions()['v2'])}{name}"})


def _check(validator, value, what):
    error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    assert error is None, f"{what} breaks Codex's schema at {error.json_path}: {error.message[:500]}"


def check_reply(method, result):
    _check(_result_validator(method), result, f"the reply to {method}")


def check_frame(frame):
    """A notification or a request from the server, as a dict."""
    union = "ServerRequest" if "id" in frame else "ServerNotification"
    _check(_frame_validator(union, frame["method"]), frame, frame["method"])


def check_peer(peer):
    """All that a test client got from senpid's own code."""
    for frame in peer.frames:
        if "method" in frame:
            check_frame(frame)
            assert "id" in frame or "emittedAtMs" in frame
        elif "result" in frame and frame["id"] in peer.methods:
            check_reply(peer.methods[frame["id"]], frame["result"])


def params_fields(method):
    """The names of a request's params, and of those that are required."""
    name = _params_type(method)
    params = definitions()["v2"].get(name) or definitions().get(name, {})
    return sorted(params.get("properties", ())), params.get("required", [])
