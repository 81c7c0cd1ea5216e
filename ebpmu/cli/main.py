"""Starts the `ebpmu` command, with as few imports as possible before Ctrl-C is safe."""

import gc
import signal

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> int:
    # While we import there is nothing to clean up, and a KeyboardInterrupt would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Modules stay for good and a drain's tuples form no cycles, so the default pace only wastes time on both.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from ebpmu.cli.dispatch import run_command_line

    gc.freeze()
    status = run_command_line()
    gc.freeze()  # or Python would search all that is left for cycles as it exits
    return status
