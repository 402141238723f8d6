"""The programs mxq and mxq-server. They start from here without the cost of importing mxq."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).parent


def run_mxq() -> NoReturn:
    # mxq-hub and mxq-accuracy are beside this script, even if the environment was never activated.
    beside = str(Path(sys.argv[0]).resolve().parent)
    os.environ["PATH"] = os.pathsep.join([beside, *os.get_exec_path()])
    _become("mxq")


def run_mxq_server() -> NoReturn:
    _become("mxq-server")


def _become(program: str) -> NoReturn:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(FOLDER / program, [program, *sys.argv[1:]])
