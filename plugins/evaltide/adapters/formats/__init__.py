"""Reads KPIs from logs and result files."""

from evaltide.adapters.formats.collector import Parsed
from evaltide.adapters.formats.files import files_within
from evaltide.adapters.formats.logs import LogScanner
from evaltide.adapters.formats.results import read_file, read_results

__all__ = ["LogScanner", "Parsed", "files_within", "read_file", "read_results"]
