"""The `castnet` command."""

import signal
import sys

from castnet import _native


def main() -> None:
    # Python's own handler would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["castnet", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
