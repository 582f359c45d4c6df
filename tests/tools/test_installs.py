"""Install the package as its users do, and run it. `make check-release` runs this."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]
TORCH = os.environ.get("TORCH", "torch==2.13.0").split()


def run(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, text=True)


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", ".", cwd=clone)
    return list(clone.glob("dist/*.whl"))


def git_url_with_the_oldest_dependencies(clone):
    needs = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [need.replace(">=", "==") for need in needs if not need.startswith("torch")]
    return [f"git+{clone.as_uri()}", *oldest]


@pytest.mark.parametrize("source", [wheel, git_url_with_the_oldest_dependencies])
def test_an_install_runs_outside_the_checkout(tmp_path, clone, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, compositional = (tmp_path / "venv" / "bin" / name for name in ("pip", "compositional"))
    run(pip, "install", *TORCH)
    run(pip, "install", *source(clone))
    shutil.rmtree(clone)
    installed = run(pip, "freeze").lower()
    assert not [name for name in ("jupyter", "ipython", "ipykernel", "nbf") if name in installed]

    run(compositional, "diagnose", "--limit=20", "--scale=quick", "--out=diagnosis", cwd=tmp_path)
    run(compositional, "generalize", "--task=mt", "--scale=quick", "--out=out", cwd=tmp_path)
    assert pd.read_csv(tmp_path / "diagnosis" / "items.csv")["first_hop_correct"].any()
    assert pd.read_csv(tmp_path / "out" / "accuracy.csv")["total"].all()
    recorded = (
        "from compositional.papers import recordings as r; print(len(r.recorded_in(r.FOLDER)))"
    )
    shipped = int(run(pip.with_name("python"), "-c", recorded, cwd=tmp_path))
    assert shipped == len(list(ROOT.glob("compositional/papers/recorded/*/run.json")))
    assert "vega" in (tmp_path / "diagnosis" / "report.html").read_text(encoding="utf-8")


def test_a_downloaded_chapter_runs_alone_after_its_install_cell(tmp_path, clone, monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(clone))
    run(Path(sys.executable).with_name("jupyter-book"), "build", "--path-output=.", ".", cwd=clone)
    monkeypatch.delenv("PYTHONPATH")
    shutil.rmtree(clone / "compositional")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs, empty = tmp_path / "venv" / "bin", tmp_path / "empty"
    run(programs / "pip", "install", *TORCH)
    run(programs / "pip", "install", "ipykernel", "nbclient")
    empty.mkdir()
    chapter = shutil.copy(clone / "_build/html/notebooks/appendix.ipynb", empty)
    [wheel] = clone.glob("_build/html/notebooks/*.whl")
    shutil.move(wheel, empty)  # As the install cell asks. No other copy is left to find.
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("COMPOSITIONAL_SCALE", "standard")
    run(programs / "jupyter", "execute", "--inplace", chapter, cwd=empty)
    assert "not reproduced" in Path(chapter).read_text(encoding="utf-8")
    assert "compositional-0" in run(programs / "pip", "freeze")


def test_the_conda_environment_builds_a_chapter_of_each_part(tmp_path, clone):
    conda = shutil.which("micromamba") or shutil.which("conda") or pytest.skip("There is no conda")
    prefix = tmp_path / "conda"
    run(conda, "env", "create", "--yes", "--file=environment.yml", f"--prefix={prefix}", cwd=clone)
    chapters = ["02_lens", "07_leace"]
    paths = " ".join(f"book/{name}.ipynb" for name in chapters)
    make = ["make", "book", "SCALE=quick", f"VENV={prefix}", f"CHAPTERS={paths}"]
    run(conda, "run", f"--prefix={prefix}", *make, cwd=clone)
    for name in chapters:
        page = (clone / "_build" / "html" / "book" / f"{name}.html").read_text(encoding="utf-8")
        assert "build only shows that every cell runs" in page
