"""What commands that read the store begin with."""

import getpass
import os
from pathlib import Path

from evaltide.adapters.config import find_root, load_spec
from evaltide.adapters.home import Home
from evaltide.core.specs import ProjectSpec
from evaltide.pipeline.workspace import Workspace


def open_project(project: Path | None) -> tuple[Workspace, ProjectSpec]:
    root = find_root(project)
    spec = load_spec(root)
    return Workspace.open(Home.beside(root)), spec


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
