"""evaltide installed outside the checkout, as users get it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

ROOT = Path(__file__).parent.parent


def run(*command, cwd, **env):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=inherited | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def uv(*arguments, cwd):
    return run(sys.executable, "-m", "uv", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it stands, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def paddle_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def evaltide(request, repository, tmp_path_factory):
    """The command, in a new environment that is not on PATH."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        uv("build", "--out-dir", folder / "dist", cwd=repository)  # builds the sdist, then the wheel from it
        (source,) = (folder / "dist").glob("*.whl")
    else:
        source = f"git+{repository.as_uri()}"
    uv("venv", "--python", sys.executable, "venv", cwd=folder)
    uv("pip", "install", "--python", "venv/bin/python", source, cwd=folder)
    yield folder / "venv" / "bin" / "evaltide"
    shutil.rmtree(folder)


def verdicts(output):
    return {result["kpi"]: result["verdict"] for result in json.loads(output)["results"]}


def test_a_new_project_runs_as_it_stands(evaltide, tmp_path):
    run(evaltide, "init", cwd=tmp_path)
    assert verdicts(run(evaltide, "run", "--json", cwd=tmp_path))["accuracy"] == "new"


def test_the_bundled_paddle_suite_trains(evaltide, paddle_cache, tmp_path):
    run(evaltide, "init", "--example", "paddle", cwd=tmp_path)
    assert "OK: " in run(evaltide, "check", cwd=tmp_path)
    options = ["--ref", "3.3.1", "--task", "text_classification[model=lr]", "--runtime", "process", "--json"]
    output = run(evaltide, "run", *options, cwd=tmp_path, EVALTIDE_CACHE=str(paddle_cache))
    assert verdicts(output)["test_acc"] == "new"
