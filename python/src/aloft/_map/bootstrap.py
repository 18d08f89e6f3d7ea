"""The shell scripts that start a supervisor on a node and connect to it. The node needs only sh and Python."""

from __future__ import annotations

import base64
import io
import zipfile
from importlib import resources

from .node.main import ATTACH

# ARCHIVE_VARIABLE carries the node's code. It goes among the task's secrets only so that it is left out wherever the task is shown.
ARCHIVE_VARIABLE = "ALOFT_MAP_ARCHIVE"
_PACKAGE = "aloft_map_node"

# Any Python must be able to parse this, so that an old one says what is wrong.
_UNPACK = f"""
import base64, os, sys
if sys.version_info < (3, 9):
    sys.exit("aloft.map needs Python 3.9 or later, and this is %d.%d; name another interpreter with python=" % sys.version_info[:2])
os.makedirs(sys.argv[1], 0o700)
archive = os.path.join(sys.argv[1], "node.zip")
with open(archive, "wb") as file:
    file.write(base64.b64decode(os.environ.pop("{ARCHIVE_VARIABLE}")))
os.execv(sys.executable, [sys.executable, archive, "supervise"] + sys.argv[2:])
"""


def archive() -> str:
    """Returns the node's package, as the base64 of a zip archive that Python can run."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("__main__.py", f"from {_PACKAGE}.main import main\n\nmain()\n")
        for file in resources.files(f"{__package__}.node").iterdir():
            if file.name.endswith(".py"):
                zipped.writestr(f"{_PACKAGE}/{file.name}", file.read_bytes())
    return base64.b64encode(data.getvalue()).decode()


def _folder(name: str, job_id: int | str, attempt: int | str) -> str:
    return f'"$HOME/.aloft-map/{name}-{job_id}-{attempt}"'


def run_script(name: str, python: str, processes: int, patience: float) -> str:
    """Returns the `run` of a map's task. Python is a command, which may have arguments."""
    return f"{python} -c '{_UNPACK}' {_folder(name, '$SKYPILOT_MANAGED_JOB_ID', '$ALOFT_JOB_ATTEMPT')} {processes} {patience:g}\n"


def attach_script(name: str, job_id: int, attempt: int) -> str:
    """Returns what joins its input and output to an attempt's supervisor. It waits for `setup`, but not for ever: it may be orphaned."""
    script = f"{_folder(name, job_id, attempt)}/{ATTACH}"
    return f"n=0; until [ -e {script} ]; do [ $((n += 1)) -le 400 ] || exit; sleep 0.05 2>/dev/null || sleep 1; done; . {script}"
