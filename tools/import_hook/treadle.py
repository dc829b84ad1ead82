"""What `import treadle` finds under ./dev. It builds the package if need be, and then gives it its place."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]

sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != FOLDER]
# Any other Python, such as that of a virtual environment, gets the package that it has installed.
if Path(sys.prefix).resolve() == Path(os.environ.get("CONDA_PREFIX", "/")):
    if subprocess.run([ROOT / "dev", "build"], stdin=subprocess.DEVNULL).returncode != 0:
        raise ImportError("./dev build failed")
    sys.path.insert(0, str(ROOT / "build/python"))
del sys.modules["treadle"]
importlib.import_module("treadle")
