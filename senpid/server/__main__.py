"""`python -m senpid.server`: `senpid app-server` without the CLI's imports, for a quick start."""

import argparse
import gc
import sys


def main() -> int:
    gc.disable()  # imports leave no garbage, and looking for it takes a tenth of the start; `run` ends this
    from senpid.errors import SenpidError
    from senpid.instance import Instance
    from senpid.server.main import STDIO, run

    parser = argparse.ArgumentParser(prog="python -m senpid.server", description="The built-in app-server.")
    parser.add_argument("--listen", default=STDIO, metavar="URL", help="stdio://, unix://[PATH] or ws://IP:PORT")
    parser.add_argument("--ws-auth", metavar="FILE|off", help="the token file for ws://")
    options = parser.parse_args()
    try:
        run(Instance.locate(), options.listen, options.ws_auth)
    except SenpidError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
