"""Reads a project's `evaltide.yaml` and its tasks."""

from evaltide.adapters.config.model import Problem, Project, Task
from evaltide.adapters.config.project import PROJECT_FILE, find_root, load_project, load_spec

__all__ = ["PROJECT_FILE", "Problem", "Project", "Task", "find_root", "load_project", "load_spec"]
