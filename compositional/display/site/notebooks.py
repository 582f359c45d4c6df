"""Each chapter as a notebook that runs alone, to download or to open in Colab."""

import copy
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from base64 import b64encode
from html import escape
from pathlib import Path
from typing import Any

import vl_convert

from compositional.core.versions import RELEASE
from compositional.display import chapters

# Colab opens only what is on GitHub, so the Pages workflow pushes this folder to such a branch.
FOLDER = BRANCH = "notebooks"
WHEEL = f"compositional-{RELEASE}-py3-none-any.whl"

_PROJECT = Path(__file__).parents[3]
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_LOCAL_LINK = re.compile(r"\[([^][]+)\]\((?!https?:)[^()\s]*(?:\.md|\.ipynb|#)[^()\s]*\)")
_DIAGRAM = re.compile(r"!\[([^][]*)\]\((diagrams/[^()\s]+\.svg)\)")


def standalone(notebook: chapters.Notebook, book: Path) -> chapters.Notebook:
    """Unrun, with a cell that installs the package, and with nothing that needs a clone."""
    notebook = copy.deepcopy(notebook)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
        else:
            text = _LOCAL_LINK.sub(r"\1", "".join(cell["source"]))
            cell["source"] = _DIAGRAM.sub(lambda found: _embedded(book / found[2], found[1]), text)
    for cell in chapters.tagged(notebook, "solution"):  # Colab folds a cell that has a title.
        cell["metadata"]["cellView"] = "form"
        cell["source"] = "# @title Solution\n" + "".join(cell["source"])
    install: chapters.Cell = {
        "cell_type": "code",
        "id": "install",
        "metadata": {},
        "source": _installation(),
        "outputs": [],
        "execution_count": None,
    }
    notebook["cells"].insert(1, install)
    notebook["metadata"] = {"kernelspec": _KERNEL}
    return notebook


def _embedded(diagram: Path, description: str) -> str:
    """As a PNG in the text. JupyterLab shows no attached SVG, and Colab no attachment at all."""
    # The chapter's page holds the whole notebook, so a sharper picture would slow that page.
    png = vl_convert.svg_to_png(diagram.read_text(encoding="utf-8"), scale=1.5)
    alt = escape(" ".join(description.split()))
    return f'<img alt="{alt}" width="520" src="data:image/png;base64,{b64encode(png).decode()}">'


def _installation() -> str:
    """A cell that installs this commit, or with no repository, the site's own wheel."""
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        commit = os.environ.get("GITHUB_SHA") or subprocess.check_output(
            ["git", "rev-parse", "HEAD"], cwd=_PROJECT, text=True
        )
        pinned = f"compositional @ git+https://github.com/{repository}@{commit.strip()}"
        return f'# The version that built this chapter.\n%pip install --quiet "{pinned}"'
    return (
        f"# This installs {WHEEL}. Save that file beside this notebook\n"
        '# first: it is the link "the package that it needs", at the top of the chapter\'s page.\n'
        "# If the package is already installed, skip this cell.\n"
        f"%pip install --quiet ./{WHEEL}"
    )


def build_wheel(app: Any, error: Exception | None) -> None:
    if error or os.environ.get("GITHUB_REPOSITORY"):
        return
    # From a copy, since setuptools would keep a deleted module in the clone's build folder.
    with tempfile.TemporaryDirectory() as folder:
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_PROJECT / "compositional", Path(folder, "compositional"), ignore=unwanted)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(_PROJECT / name, folder)
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
        subprocess.run([*pip, "--wheel-dir", Path(app.outdir, FOLDER), folder], check=True)


def offer(app: Any, page: str, template: str, context: Any, doctree: Any) -> None:
    """Write the chapter's notebook, and put its links under the title."""
    if context.get("page_source_suffix") != ".ipynb":
        return
    source = Path(app.env.doc2path(page))
    stored = json.loads(source.read_text(encoding="utf-8"))
    text = json.dumps(standalone(stored, source.parent), indent=1)
    Path(app.outdir, FOLDER).mkdir(exist_ok=True)
    Path(app.outdir, FOLDER, source.name).write_text(text, encoding="utf-8")
    # From disk, a browser shows a linked file, and saves only data that is in the link itself.
    data = f"data:application/x-ipynb+json;base64,{b64encode(text.encode()).decode()}"
    links = f'<a href="{data}" download="{escape(source.name)}">Download the notebook</a>'
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        address = f"https://colab.research.google.com/github/{repository}/blob/{BRANCH}"
        links = f'<a href="{escape(address)}/{source.name}">Open in Colab</a> · {links}'
    else:
        wheel = context["pathto"](f"{FOLDER}/{WHEEL}", resource=True)
        links += f' and <a href="{escape(wheel)}" download>the package that it needs</a>'
    context["body"] = context["body"].replace("</h1>", f'</h1><p class="run">{links}</p>', 1)
