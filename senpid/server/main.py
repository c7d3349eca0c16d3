"""The server process: open the store, serve one address, stop on a signal."""

import asyncio
import gc
import logging
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from senpid.agent.model.catalog import Models
from senpid.agent.runtime import Agent
from senpid.errors import ConfigError, SenpidError, describe
from senpid.instance import Instance
from senpid.instance.address import TcpAddress, parse_address
from senpid.instance.config import Config, load_config, take_snapshot
from senpid.instance.files import make_private_folder
from senpid.instance.flags import AUTH_OFF
from senpid.instance.record import recorded_flags
from senpid.instance.token import load_token, token_path
from senpid.server.app import STOP_SECONDS, App
from senpid.server.engines import Engines
from senpid.server.methods.config import USUAL_UNLOAD_SECONDS
from senpid.server.preferences import Preferences
from senpid.server.store.database import Database
from senpid.transport.link import Link
from senpid.transport.signals import handling_signals

log = logging.getLogger(__name__)

STDIO = "stdio://"
UNLOAD_VARIABLE = "SENPID_THREAD_UNLOAD_SECONDS"
WORKERS = 4
SUPERVISOR_CONNECTIONS = 8  # its own, on top of one for each of its clients


def run(instance: Instance, listen: str, ws_auth: str | None) -> None:
    """Serve the built-in agent until a signal comes or stdin ends. Raises SenpidError if it cannot start."""
    from senpid.server.built_in import BuiltInEngines

    config = take_snapshot() or load_config(instance.config_file)
    serve(instance, config, BuiltInEngines(), instance.store_file, listen, ws_auth)


def serve(
    instance: Instance,
    config: Config,
    engines: Engines,
    store: Path,
    listen: str,
    ws_auth: str | None = None,
    unload_seconds: float = USUAL_UNLOAD_SECONDS,
) -> None:
    """The same for any engines. `store` is in the instance's data folder, or in a folder of its own there."""
    logging.basicConfig(format="%(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    unload_seconds = _unload_seconds(unload_seconds)
    try:
        make_private_folder(instance.data_folder)
        make_private_folder(store.parent)
        with closing(Database(store)) as database:
            preferences = Preferences(instance.data_folder / "preferences.json")
            app = App(_agent(instance, config, ws_auth), engines, database, preferences, unload_seconds)
            asyncio.run(_serve(app, instance, listen, ws_auth))
    except OSError as error:
        raise SenpidError(f"the app-server cannot run: {describe(error)}") from None


def _unload_seconds(usual: float) -> float:
    text = os.environ.get(UNLOAD_VARIABLE)
    try:
        seconds = float(text or usual)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ConfigError(f"{UNLOAD_VARIABLE} must be a number of seconds, not {text!r}")
    return seconds


def _agent(instance: Instance, config: Config, ws_auth: str | None) -> Agent:
    named = [file for each in config.instances.values() for file in (each.env_file, each.ws_auth)]
    named += [recorded_flags(sibling).get("ws_auth") for sibling in instance.siblings()]
    secrets = [instance.config_root / os.path.expanduser(file) for file in named if file and file != AUTH_OFF]
    hidden: list[Path | None] = [
        *instance.private_folders,
        instance.folder,
        token_path(instance, ws_auth),
        *secrets,
    ]
    return Agent(
        Models(config.model, config.models),
        config.mcp_servers,
        config.permissions,
        config_file=instance.config_file,
        empty_folder=instance.data_folder / "empty",
        hidden=filter(None, hidden),
    )


async def _serve(app: App, instance: Instance, listen: str, ws_auth: str | None) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(WORKERS))
    sys.setswitchinterval(0.001)  # how long a busy worker can keep the event loop waiting
    loop.call_soon(_start_collecting)  # once the transport is imported too
    stop = asyncio.Event()
    with handling_signals(lambda _: stop.set(), []):
        if listen == STDIO:
            await _serve_stdio(app, stop)
        else:
            await _serve_socket(app, stop, instance, listen, ws_auth)
        await app.close()


def _start_collecting() -> None:
    gc.freeze()
    gc.enable()


async def _serve_stdio(app: App, stop: asyncio.Event) -> None:
    from senpid.transport.stdio import StdioLink, open_stdio

    def accept(link: StdioLink) -> None:
        app.accept(link)
        link.on_eof = stop.set

    link: Link = await open_stdio(accept)
    link.finished.add_done_callback(lambda _: stop.set())
    await stop.wait()
    await app.stop()
    link.close()
    await asyncio.wait([link.finished], timeout=STOP_SECONDS)
    link.abort()


async def _serve_socket(app: App, stop: asyncio.Event, instance: Instance, listen: str, ws_auth: str | None) -> None:
    from senpid.transport.listeners import Listeners
    from senpid.transport.sockets import bind

    address = parse_address(listen, instance.socket, auth_off=ws_auth == AUTH_OFF)
    if listen == "unix://":
        make_private_folder(instance.socket_folder)
    token = load_token(instance, ws_auth) if isinstance(address, TcpAddress) else None
    listeners = Listeners(app.accept, token, spare=SUPERVISOR_CONNECTIONS)
    bound = bind(address)
    listeners.add(bound)
    log.info("listening on %s", bound.address.url)
    await stop.wait()
    listeners.stop_accepting()
    await app.stop()
    await listeners.close()
