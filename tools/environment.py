"""Make a virtual environment that has pip, or finish one that is half made.

Debian's and Colab's Python cannot put pip into one. There, the Python outside installs it.
"""

import subprocess
import sys
from pathlib import Path


def works(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def main(folder: Path) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 This runs before pip can say so.
        sys.exit("This needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")
    python = folder / "bin" / "python"
    if not works(python, "-c", ""):
        for link in python.parent.glob("python*"):
            if not link.exists():  # It points to a Python that has gone.
                link.unlink()
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = (python, "-m", "pip", "--version")
    if works(*pip) or (works(python, "-m", "ensurepip", "--default-pip") and works(*pip)):
        return
    # From version 22.3, pip can install into another environment.
    outside = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet", "pip"]
    if subprocess.run(outside).returncode:
        sys.exit(
            f"pip could not be put into {folder}. On Debian or Ubuntu, install python3-venv, and"
            " run make again."
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
