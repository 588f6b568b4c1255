"""Installs the project outside the checkout, beside this environment's dependencies."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import tiny

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("has_compiler", [True, False])
@pytest.mark.slow
def test_a_wheel_answers_a_question(tmp_path, tiny_model, has_compiler):
    def run(*command, **environment):
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    compiler = {} if has_compiler else {"CXX": str(tmp_path / "no-compiler")}
    pip = (sys.executable, "-m", "pip")
    # `make` has built the optimised kernels, which takes minutes.
    unoptimised = "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", unoptimised, ROOT, **compiler)
    venv.create(tmp_path / "venv", symlinks=True)
    run(*pip, "--python", "venv/bin/python", "install", "--no-deps", *tmp_path.glob("*.whl"))
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    installed = {path.name for path in packages.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"chatcore", "chatcore_kernels", "chatcore_ui"}
    assert (packages / "chatcore_ui/web/sample.md").read_text() == tiny.SAMPLE.read_text()
    for folder in (
        "ui/chatcore_ui/web/static",
        "ui/chatcore_ui/web/templates",
        "chatcore/store/migrations/versions",
    ):
        names = {path.name for path in (ROOT / folder).glob("[!.]*.*")}
        assert names and names <= {
            path.name for path in (packages / folder.removeprefix("ui/")).iterdir()
        }
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    (tmp_path / "notes.txt").write_text("The code word is heron.")
    result = run(
        "venv/bin/chatcore", "ask", "notes.txt", "-q", "Which?", "--json", "--model", tiny_model[0]
    )
    assert json.loads(result.stdout)["answer"]
    assert ("WITHOUT its CPU kernels" in result.stderr) != has_compiler
