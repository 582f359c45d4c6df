"""What `make` does before any of the package runs."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def has_pip(folder):
    return subprocess.run([folder / "bin/python", "-m", "pip", "--version"]).returncode == 0


@pytest.mark.release
@pytest.mark.parametrize("state", ["absent", "without pip", "its Python is gone"])
def test_an_environment_is_made_or_finished(tool, tmp_path, state):
    pytest.importorskip("ensurepip")
    folder = tmp_path / "env"
    if state != "absent":
        venv.create(folder, symlinks=True)
    if state == "its Python is gone":
        for link in folder.glob("bin/python*"):
            link.unlink()
            link.symlink_to(tmp_path / "gone")
    tool("environment").main(folder)
    assert has_pip(folder)


@pytest.mark.release
def test_with_no_ensurepip_the_python_outside_installs_pip(tool, tmp_path, monkeypatch):
    bundled = Path(pytest.importorskip("ensurepip").__file__).with_name("_bundled")
    if not bundled.exists():
        pytest.skip("this Python bundles no pip")
    (tmp_path / "ensurepip.py").write_text("raise SystemExit('ensurepip is not available')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(SystemExit, match="python3-venv"):
        tool("environment").main(tmp_path / "env")
    monkeypatch.setenv("PIP_FIND_LINKS", str(bundled))
    tool("environment").main(tmp_path / "env")
    assert has_pip(tmp_path / "env")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("target", ["check-gpu", "gpu-seed"])
def test_a_host_with_torch_is_used_as_it_is_and_with_no_gpu_it_says_so(tmp_path, target):
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("compositional", "tools"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".wheels").mkdir()
    with zipfile.ZipFile(tmp_path / ".wheels/some.whl", "w") as wheel:
        wheel.writestr("some.py", "")
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    command = ["make", target, f"PYTHON={sys.executable}", "VENV=.venv"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode
    assert "finds no CUDA GPU" in done.stderr
    assert (tmp_path / "_build/carried/some.py").exists()
    assert not (tmp_path / ".venv").exists()
