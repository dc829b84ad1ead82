"""The commands that the wheel installs. `python -m treadle` is the first."""

import os
import signal
import sys

from treadle import _core


def _restore_signals() -> None:
    """Undoes what Python set at its start, so that Ctrl-C and a closed pipe act as on any program."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def main() -> int:
    _restore_signals()
    return _core.run_program([os.fsencode(word) for word in sys.argv[1:]])


def measure() -> None:
    _restore_signals()
    program = os.path.join(os.path.dirname(_core.__file__), "treadle-measure")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
