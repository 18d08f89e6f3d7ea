"""The command `sky`, which runs the aloft program under that name. A wheel cannot hold a link, and a copy would double its size.

It stands outside the package so that it need not import the SDK.
"""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), "aloft"), ["sky", *sys.argv[1:]])
