"""`python -m senpid.supervisor NAME FLAGS_JSON [--foreground]`. Users run `senpid start`."""

import gc
import os
import sys


def main() -> None:
    gc.disable()  # imports leave no garbage, and looking for it slows the start; `serve` ends this
    import json
    import logging

    from senpid.supervisor.boot import run

    exit_code = run(sys.argv[1], json.loads(sys.argv[2]), foreground="--foreground" in sys.argv[3:])
    logging.shutdown()
    os._exit(exit_code)  # `stop` waits for this exit, and the interpreter's clean-up would double the wait


main()
