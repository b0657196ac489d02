"""The API as a whole: a database with its first account and user, and all the routes."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path

from canvas_people import new_user
from canvas_routes import Call, Refusal
from canvas_store import transaction

# Importing a module registers its routes.
for module in ("assignments", "content", "conversations", "courses", "files", "overviews", "quizzes"):
    importlib.import_module(f"canvas_{module}")

# The default account of a local sandbox.
ADMIN = "user@example.com"


class Canvas:
    def __init__(self, database: Path, base_url: str) -> None:
        self.database, self.base_url = database, base_url
        with transaction(database) as store:
            if not store.first("account"):
                store.add("account", {"name": "Default Account", "parent_account_id": None, "workflow_state": "active"})
                store.update(new_user(store, ADMIN, {"name": "Administrator"}), admin=True)

    def add_user(self, email: str, name: str) -> None:
        with transaction(self.database) as store:
            if not store.first("user", login_id=email):
                new_user(store, email, {"name": name})

    @contextlib.contextmanager
    def session(self, token: str, base_url: str | None = None) -> Iterator[Call]:
        """One transaction. A user's login is always a token of theirs."""
        with transaction(self.database) as store:
            user = store.first("user", login_id=token.lower()) or store.first("user", token=token)
            if user is None:
                raise Refusal(401, "Invalid access token.")
            try:
                yield Call(store, user, base_url or self.base_url)
            except Refusal:
                raise
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                # Handlers take the caller's values as they come, so this is how one of the wrong shape shows.
                raise Refusal(400, f"a parameter is missing or malformed: {error!r}") from error
