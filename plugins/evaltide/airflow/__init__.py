"""The DAGs, their operators, and the ways to run them. Only modules that execute inside Airflow import it."""
