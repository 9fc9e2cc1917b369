"""An auth manager with permissions by DAG, which Airflow's simple one lacks."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class ByDagAuthManager(SimpleAuthManager):
    """Only admin may touch the DAGs of the project `secret`."""

    def is_authorized_dag(self, *, user, details=None, **rest):
        hidden = details and (details.id or "").startswith("secret_") and user.get_name() != "admin"
        return not hidden and super().is_authorized_dag(user=user, details=details, **rest)
