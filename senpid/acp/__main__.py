"""`python -m senpid.acp`: the built-in app-server with an ACP agent as its engine. The supervisor runs it."""

import argparse
import gc
import sys


def main() -> int:
    gc.disable()  # as in senpid.server, whose `serve` ends this
    from senpid.acp.catalog import DEFAULT
    from senpid.acp.engines import AcpEngines
    from senpid.acp.presets import Program, preset_of
    from senpid.errors import SenpidError
    from senpid.instance import Instance
    from senpid.instance.agent_config import ModelConfig
    from senpid.instance.config import Config, load_config, take_snapshot
    from senpid.server.main import serve
    from senpid.server.methods.config import USUAL_UNLOAD_SECONDS

    parser = argparse.ArgumentParser(prog="python -m senpid.acp")
    parser.add_argument("--listen", required=True)
    parser.add_argument("--kind", required=True)
    for name in ("start", "hang", "idle"):
        parser.add_argument(f"--{name}-seconds", type=float, required=True)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="after --")
    options = parser.parse_args()
    try:
        instance = Instance.locate()
        whole = take_snapshot() or load_config(instance.config_file)
        # The agent has its own models and MCP servers.
        config = Config(instances=whole.instances, model=ModelConfig(name=DEFAULT), permissions=whole.permissions)
        program = Program(options.command[1:], preset_of(options.kind), options.start_seconds, options.hang_seconds)
        store = instance.agent_store_file(options.kind)
        unload_seconds = min(options.idle_seconds, USUAL_UNLOAD_SECONDS)
        serve(instance, config, AcpEngines(program, store.parent), store, options.listen, None, unload_seconds)
    except SenpidError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
