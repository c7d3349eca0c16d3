"""`call`."""

import json
import sys

import click

from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid.jobs.connection import RequestFailed, connect
from senpid_cli.common import command, fail, json_option, print_json


@command()
@click.argument("method")
@click.argument("params", metavar="[JSON]", default="{}")
@json_option
def call(instance: Instance, method: str, params: str, as_json: bool) -> None:
    """Send one request, and print its result as JSON.

    JSON of - is read from stdin.

    \b
    Example:
      senpid call thread/list '{"limit": 3}'
    """
    try:
        decoded = json.loads(sys.stdin.buffer.read() if params == "-" and sys.stdin else params)
        json.dumps(decoded, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the params are not JSON: {error}", "quote them, as in '{\"limit\": 3}'") from None
    try:
        with connect(instance, keep_environment=True) as connection:
            print_json(connection.call(method, decoded))
    except RequestFailed as failure:
        raise fail(failure, as_json, error=failure.rpc_error.to_wire()) from None
