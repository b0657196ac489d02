"""One process with local-bigquery, gcp-storage-emulator, and Sandlot's own Logging and Compute Engine."""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found"

import types
from typing import Any

import cloud_compute
import cloud_logging
import cloud_storage
import duckdb
import uvicorn
from cloud_records import Failure, answer_failure
from cloud_settings import HOME, PORT, PROJECT, STORAGE_PORT, STORAGE_URL
from gcp_storage_emulator import server as storage_server
from gcp_storage_emulator import settings as storage_settings
from local_bigquery import app
from local_bigquery.engine import database
from local_bigquery.jobs import load, storage
from local_bigquery.settings import settings

BIGQUERY, OBJECTS = HOME / "bigquery", HOME / "storage" / storage_settings.STORAGE_DIR


class WithoutDuckLake:
    """A connection that skips the settings of that extension."""

    def __init__(self, config: dict[str, str]) -> None:
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        # Given to `connect`, a time zone is set before the built-in extension for it has been loaded.
        for name, value in config.items():
            self.connection.execute(f"SET GLOBAL {name} = {storage.literal(value)}")

    def execute(self, statement: str) -> None:
        if not statement.startswith("SET ducklake_"):
            self.connection.execute(statement)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.connection, name)


def attach_project(connection: Any, project: str) -> None:
    connection.execute(
        f"ATTACH IF NOT EXISTS {storage.literal(f'{BIGQUERY / project}.db')} AS {database.quote(project)}"
    )
    database._attached.add(project)


def projects() -> list[str]:
    database.connection()
    return sorted(database._attached)


def object_files(_cursor: Any, uri: str) -> list[str]:
    return list(storage._matches(uri.replace("gs://", "gs://objects/", 1)))


def adapt_bigquery() -> None:
    """It would download DuckDB's extensions for DuckLake, gs:// and geography, and a sandbox may have no network.

    So a project is a plain database, a load reads the storage emulator's files, and geography is left out.
    """
    settings.data_dir, settings.default_project_id = BIGQUERY, PROJECT
    # It makes its default dataset in any case. With this name it is not listed.
    settings.default_dataset_id = "_default"
    settings.storage_emulator_host = STORAGE_URL
    database.FUNCTIONS = [path for path in database.FUNCTIONS if path.stem != "geography"]
    database.duckdb = types.SimpleNamespace(connect=WithoutDuckLake)
    database._attach, database.projects, load.paths = attach_project, projects, object_files
    (BIGQUERY / "gcs").mkdir(parents=True, exist_ok=True)
    if not (BIGQUERY / "gcs/objects").is_symlink():
        (BIGQUERY / "gcs/objects").symlink_to(OBJECTS)


def run() -> None:
    cloud_storage.adapt()
    objects = storage_server.create_server("127.0.0.1", STORAGE_PORT, data_dir=str(OBJECTS.parent))
    adapt_bigquery()
    database.connection()
    app.include_router(cloud_logging.router)
    app.include_router(cloud_compute.router)
    app.add_exception_handler(Failure, answer_failure)
    # In this order, because the second port is the sign that all have started.
    with objects:
        uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
