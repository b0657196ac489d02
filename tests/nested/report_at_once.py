"""A pytest plugin that shows each failure as it happens, because an emulated host may not live to the summary."""

_failed = set()


def pytest_runtest_logreport(report):
    if report.failed:
        _failed.add(report.nodeid)
        print(f"\n{report.longreprtext}", flush=True)
    # The server's log comes with the teardown.
    if report.when == "teardown" and report.nodeid in _failed:
        print(f"\n{report.capstdout}", flush=True)
