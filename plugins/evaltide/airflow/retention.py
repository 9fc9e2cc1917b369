"""Removes Airflow's old task logs, and its records of old runs."""

import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime

from evaltide.adapters.store import Store
from evaltide.airflow import fleet
from evaltide.airflow.site import Site
from evaltide.core.errors import SurroundingsError

_RECORDS = "dag_run,task_instance,task_instance_history,task_reschedule,xcom,log,job"


def prune_logs(site: Site, older_than: float, *, dry_run: bool) -> list[str]:
    """The logs of runs and of parses, and the throwaway databases of runs that were killed."""
    before, removed = time.time() - older_than, []
    for pattern in ("logs/dag_id=*/run_id=*", "logs/dag_processor/[0-9]*", "run-*"):
        for folder in sorted(site.folder.glob(pattern)):
            if all(path.lstat().st_mtime < before for path in (folder, *folder.rglob("*"))):
                removed.append(str(folder))
                if not dry_run:
                    shutil.rmtree(folder)
    return removed


def prune_records(site: Site, store: Store, older_than: float, *, dry_run: bool) -> list[str]:
    """Only where `evaltide up` or `evaltide run` keeps Airflow's database. evaltide's history is not in it."""
    if not site.database.exists() and not (fleet.broker() and site.passwords_file.exists()):
        return []
    before = datetime.fromtimestamp(time.time() - older_than, UTC).isoformat(timespec="seconds")
    if not dry_run:
        clean = ["db", "clean", "--yes", "--skip-archive", "--tables", _RECORDS, "--clean-before-timestamp", before]
        environment = site.environment(fleet.server_settings(site.home, store) if fleet.broker() else {}, {})
        command = [sys.executable, "-P", "-m", "airflow", *clean]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SurroundingsError(f"`airflow db clean` failed: {(done.stdout + done.stderr).strip()[-300:]}")
    return [f"Airflow's records of runs from before {before}"]
