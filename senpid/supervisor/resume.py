"""`python -m senpid.supervisor.resume NAME DESCRIPTOR [--trial]`: carry on from another supervisor's snapshot.

Other releases run this, so it must keep its name and its arguments.
"""

import gc
import logging
import os
import sys


def _trial(name: str, descriptor: int) -> int:
    """Do all that can fail, without touching the instance. The last line of output says why not."""
    from senpid.errors import SenpidError
    from senpid.instance.paths import Instance
    from senpid.instance.settings import load_settings
    from senpid.supervisor import boot, code, daemon, reexec, snapshot  # noqa: F401

    code.import_the_rest()
    instance, own = Instance.locate(name), code.Code()
    os.write(1, reexec.READY)
    os.read(0, 1)
    try:
        saved = snapshot.read(descriptor)
        load_settings(instance, saved.flags)
        saved.settings(instance)
        if own.has_changed():
            raise SenpidError("its files are still changing")
    except SenpidError as error:
        print(" ".join(str(error).split()), flush=True)
        return 1
    os.write(1, reexec.ACCEPTED)
    return 0


def main() -> None:
    gc.disable()  # as in __main__.py
    name, descriptor = sys.argv[1], int(sys.argv[2])
    if sys.argv[3:]:
        os._exit(_trial(name, descriptor))
    from senpid.supervisor.boot import resume

    exit_code = resume(name, descriptor)
    logging.shutdown()
    os._exit(exit_code)


main()
