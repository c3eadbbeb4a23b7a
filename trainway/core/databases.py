"""Looking at a SQLite database before its own program opens it."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path


def is_damaged(database: Path, thorough: bool = False) -> bool:
    """Tell whether a SQLite database is damaged.

    The header and the schema are checked; or if `thorough` every page, which takes longer.
    """
    if not database.exists():
        return False
    query = "pragma quick_check(1)" if thorough else "select 'ok', count(*) from sqlite_master"
    try:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute(query).fetchone()[0] != "ok"
    except sqlite3.OperationalError:  # It is locked, or the disk is full.
        return False
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        return True


def schema_revision(database: Path) -> str | None:
    """Return a database's latest Alembic revision, or None if that cannot be read."""
    if not database.exists():
        return None
    with closing(sqlite3.connect(database)) as connection, suppress(sqlite3.DatabaseError):
        return connection.execute("select max(version_num) from alembic_version").fetchone()[0]
    return None
