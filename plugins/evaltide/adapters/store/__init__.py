"""evaltide's own database: SQLite by default, Postgres when shared."""

from evaltide.adapters.store.database import Store

__all__ = ["Store"]
