"""Which tests `--cluster` and `--kubernetes` run, and in what order."""

# The suite's core: what a user does through the API, with nothing to install.
CORE = [
    "test_http",
    "test_sandboxes",
    "test_commands",
    "test_executions",
    "test_files",
    "test_file_entries",
    "test_processes",
    "test_terminal",
    "test_previews",
    "test_fork",
    "test_pause",
    "test_groups",
    "test_ssh",
    "test_accounts",
    "test_storage_limit",
    "test_grants",
    "test_mcp_tools",
    "test_oauth",
    "test_saas_client",
    "test_e2b",
]
# These share one cluster. Failures come last, so that they hit one that has been in use.
SHARING = ["test_cluster", "test_cluster_state", "test_cluster_link", "test_cluster_groups", "test_cluster_volumes"]
SHARING += ["test_cluster_e2b", "test_cluster_failures"]
MODULES = CORE + SHARING


def for_cluster(items):
    """Leaves out the tests that start servers of their own or look inside one."""
    kept = [item for item in items if item.path.stem in MODULES and "new_server" not in item.fixturenames]
    kept = [item for item in kept if not item.get_closest_marker("one_machine")]
    kept.sort(key=lambda item: MODULES.index(item.path.stem))
    return kept + [item for item in items if item.path.parent.name == "kubernetes"]
