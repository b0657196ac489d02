"""Which server, key and project to use. The order is the CLI's: the environment, then what `sandlot login` saved."""

import ipaddress
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import httpx

DEFAULT_URL = "http://127.0.0.1:7878"


@dataclass(frozen=True)
class Settings:
    url: str
    key: str | None = field(repr=False)
    project: str | None


def find_settings(url: str | None, key: str | None, project: str | None) -> Settings:
    url = _first_set(url, "SANDLOT_URL", "AAS_BASE_URL", "CPS_API_URL")
    key = _first_set(key, "SANDLOT_API_KEY", "AAS_API_KEY", "CPS_TOKEN")
    saved = None if url and key else _saved_login()
    url = _server_url(url) if url else saved.url if saved else DEFAULT_URL
    # A saved key is never sent to another server than the one it was saved for.
    if not key and saved and saved.url == url:
        key = saved.key
    if key and not (key.isascii() and key.isprintable()):
        raise ValueError("the API key has characters that no key has; copy it again")
    return Settings(url, key, _first_set(project, "SANDLOT_PROJECT", "CPS_PROJECT_ID"))


def is_loopback(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _first_set(given: str | None, *variables: str) -> str | None:
    values = [given or "", *(os.environ.get(name, "") for name in variables)]
    return next(filter(None, map(str.strip, values)), None)


def _server_url(text: str) -> str:
    # No message quotes the address, which may hold a password.
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL as error:
        raise ValueError(f"the server's address is malformed: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the server's address must start with http:// or https://")
    if url.userinfo or url.query or url.fragment:
        raise ValueError("the server's address cannot hold a user, a query or a fragment")
    return f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/').removesuffix('/v1')}"


def _saved_login() -> Settings | None:
    configured = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    path = (configured if configured.is_absolute() else Path(os.path.expanduser("~/.config"))) / "sandlot/login.json"
    try:
        login = json.loads(path.read_text(encoding="utf-8-sig"))
        return Settings(_server_url(login["url"]), login.get("key"), None)
    except (FileNotFoundError, PermissionError):  # The second is someone else's home, as after `su`.
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read {path}; `sandlot login` writes it anew") from error
