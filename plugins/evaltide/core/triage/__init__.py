"""Names the cause of a crash from its log and exit code."""

from evaltide.core.triage.diagnosis import triage
from evaltide.core.triage.lines import WINDOW

__all__ = ["WINDOW", "triage"]
