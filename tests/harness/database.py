"""Reads a server's records from its database, whichever kind that is."""

import contextlib
import sqlite3
import subprocess

# The URL of each data folder that has its records in PostgreSQL.
POSTGRES = {}


def records(data_dir, sql):
    if data_dir in POSTGRES:
        # Imported late: the nested stage's host has no libpq.
        import psycopg

        with psycopg.connect(POSTGRES[data_dir]) as database:
            return database.execute(sql).fetchall()
    with contextlib.closing(sqlite3.connect(f"file:{data_dir}/sandlot.db?mode=ro", uri=True)) as database:
        return database.execute(sql).fetchall()


def stored(data_dir):
    """All of the database, as bytes."""
    if data_dir in POSTGRES:
        return subprocess.run(["pg_dump", POSTGRES[data_dir]], capture_output=True, check=True).stdout
    return b"".join(file.read_bytes() for file in data_dir.glob("sandlot.db*"))
