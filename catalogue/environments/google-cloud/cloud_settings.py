"""Where the emulators are. servers/google_cloud.toml repeats the project and the ports for clients."""

from pathlib import Path

PROJECT = "sandlot-project"
HOME = Path("/var/lib/google-cloud")
# BigQuery, Logging and Compute Engine share the first.
PORT, STORAGE_PORT = 9050, 9023
URL, STORAGE_URL = f"http://127.0.0.1:{PORT}", f"http://127.0.0.1:{STORAGE_PORT}"
