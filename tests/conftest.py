"""Fixtures of the behaviour suite. A test that uses any of them runs once on each backend."""

import contextlib
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Server, core, s3  # noqa: E402
from harness.cluster import ProcessCluster  # noqa: E402
from harness.ingress import Ingress, Replica  # noqa: E402
from harness.postgres import Postgres  # noqa: E402

# The fastest first.
BACKENDS = ["gvisor", "qemu"]


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", help=f"run on this backend; by default on {' and '.join(BACKENDS)}")
    parser.addoption("--soak", action="store_true", help="run the long form of the tests that have one")
    parser.addoption("--quick", action="store_true", help="skip the tests that are marked slow")
    parser.addoption("--postgres", action="store_true", help="give every server a PostgreSQL database")
    parser.addoption("--cluster", action="store_true", help="run the core through a cluster of plain processes")
    parser.addoption("--kubernetes", action="store_true", help="run the core through a cluster on Kubernetes")


def on_cluster(config):
    return config.getoption("cluster") or config.getoption("kubernetes")


def pytest_configure(config):
    if on_cluster(config) and config.getoption("backend") not in (None, [Ingress.backend]):
        raise pytest.UsageError(f"a test cluster's nodes run {Ingress.backend}")


def pytest_collection_modifyitems(config, items):
    if on_cluster(config):
        kept = core.for_cluster(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = kept


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A cluster is slow to start, so the files that share one go to one worker."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduler(LoadFileScheduling):
        def _split_scope(self, nodeid):
            file = super()._split_scope(nodeid)
            return "cluster" if Path(file).stem in core.SHARING else file

    return Scheduler(config, log) if config.getoption("dist") == "loadfile" else None


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        chosen = [Ingress.backend] if on_cluster(metafunc.config) else metafunc.config.getoption("backend") or BACKENDS
        metafunc.parametrize("backend", chosen[:1] if metafunc.definition.get_closest_marker("one_backend") else chosen)


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("soak_only")) and not item.config.getoption("soak"):
        pytest.skip(f"{marker.args[0]}; scripts/soak runs it")
    marker = item.get_closest_marker("slow") if item.config.getoption("quick") else None
    if marker and not marker.args:
        pytest.skip("it takes minutes; `scripts/test all` runs it")
    if marker and (backend := item.callspec.params["backend"]) in marker.args:
        pytest.skip(f"it is slow on {backend}; `scripts/test all` runs it there")


@pytest.fixture
def soak(request):
    return request.config.getoption("soak")


@pytest.fixture
def figure(request):
    """Takes a line for the summary of a soak."""
    return lambda line: request.node.user_properties.append(("figure", line))


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("soak"):
        terminalreporter.section("figures")
        for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
            for _, line in report.user_properties:
                terminalreporter.line(line)


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture(scope="session", autouse=True)
def chosen_database(request):
    if request.config.getoption("postgres"):
        Server.postgres = request.getfixturevalue("postgres")


@pytest.fixture(scope="session")
def shared_servers():
    """One server per backend, started when a test first needs it."""
    assert os.geteuid() == 0, "the behaviour suite starts real guests, so it needs root"
    servers = {}
    yield servers
    with contextlib.ExitStack() as closing:
        for server in servers.values():
            closing.callback(server.close)


@pytest.fixture
def server(request, shared_servers, backend):
    """A shared server with no sandbox. Afterwards nothing of any sandbox may be left on the host."""
    if on_cluster(request.config):
        yield request.getfixturevalue("ingress")
        return
    if backend not in shared_servers:
        shared_servers[backend] = Server(backend)
    server = shared_servers[backend]
    if not server.is_running():
        server.start()
    before = len(server.log())
    yield server
    print(server.log()[before:][-8000:])
    try:
        server.clear()
    except BaseException:
        # So that one leak fails one test.
        with contextlib.suppress(AssertionError):
            shared_servers.pop(backend).close()
        raise


@pytest.fixture
def sandbox(server):
    return server.create(timeout_minutes=30)


@pytest.fixture
def new_server(backend):
    """Starts servers for this test alone, with the options of `Server`. They are checked for leaks too."""
    with contextlib.ExitStack() as closing:

        def start(**options):
            server = Server(options.pop("backend", backend), **options)
            closing.callback(server.close)
            closing.callback(lambda: print(server.log()[-8000:]))
            return server.start()

        yield start


@pytest.fixture(scope="session")
def shared_ingress(request):
    if not s3.WEED:
        (pytest.fail if on_cluster(request.config) else pytest.skip)(s3.MISSING)
    start = ProcessCluster
    if request.config.getoption("kubernetes"):
        from kubernetes.cluster import KubernetesCluster as start
    with contextlib.closing(Ingress(start)) as ingress:
        yield ingress


@pytest.fixture
def ingress(shared_ingress):
    """The way into a shared cluster with no sandbox. Afterwards no node may have a guest."""
    yield shared_ingress
    print(shared_ingress.log())
    shared_ingress.clear()


@pytest.fixture
def cluster(ingress):
    """What is behind it, to break and mend: a `ProcessCluster`, or the same on Kubernetes."""
    return ingress.cluster


@pytest.fixture
def processes(cluster):
    if not isinstance(cluster, ProcessCluster):
        pytest.skip("it needs the cluster's parts as plain processes")
    return cluster


@pytest.fixture
def replicas(cluster):
    replicas = [Replica(cluster, index) for index in range(len(cluster.replica_urls))]
    yield replicas
    for replica in replicas:
        replica.api.close()
