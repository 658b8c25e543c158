"""The pytest plugin. pytest loads it in every run, so it imports the rest only when it is used."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from opcfg.api import Built
    from opcfg.pytest_items import Session

_SESSION = pytest.StashKey["Session"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opcfg", "MXNet operator checks")
    many: dict[str, Any] = {"action": "append", "default": []}
    group.addoption("--opcfg", metavar="SELECT", help="Check these cases. Repeatable.", **many)
    group.addoption("--opcfg-check", metavar="NAME", help="Only this check. Repeatable.", **many)
    group.addoption("--opcfg-dtype", metavar="NAME", help="Only this dtype. Repeatable.", **many)
    group.addoption("--opcfg-config", metavar="FILE", help="A file of your own entries.", **many)
    group.addoption("--opcfg-explore", type=int, metavar="N", help="Check N random graphs.")
    group.addoption("--opcfg-full", action="store_true", help="Every general input.")
    group.addoption("--opcfg-no-known", action="store_true", help="Fail on registered defects.")
    group.addoption("--opcfg-baseline", metavar="REPORT", help="Fail only on what is new since.")
    group.addoption("--opcfg-expect-fixed", metavar="NAME", help="Fail on this defect.", **many)
    group.addoption("--opcfg-require-onednn", action="store_true", help="Fail without oneDNN.")
    group.addoption("--opcfg-threads", type=int, default=1, metavar="N", help="For each kernel.")
    group.addoption("--opcfg-engine", default="naive", metavar="naive|threaded", help="MXNet's.")
    group.addoption("--opcfg-seed", type=int, default=0, metavar="N", help="Seeds the data.")
    group.addoption("--opcfg-timeout", type=float, default=30, metavar="S", help="For each action.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "opcfg(*select, registry=None, full=False, dtypes=()): run the test once for each "
        "selected case, which the `opcfg_case` fixture hands over as a block with its inputs.",
    )


def _session(config: pytest.Config) -> "Session":
    if _SESSION not in config.stash:
        from opcfg.pytest_items import Session

        config.stash[_SESSION] = Session(config)
        config.add_cleanup(config.stash[_SESSION].close)
    return config.stash[_SESSION]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    option = collector.config.option
    selects = option.opcfg or option.opcfg_explore is not None
    if isinstance(collector, pytest.Session) and (selects or option.opcfg_expect_fixed):
        # Files are collected as well only if the command line names them.
        if selects and collector.config.args_source is not pytest.Config.ArgsSource.ARGS:
            report.result.clear()
        report.result.append(_session(collector.config).collector(collector))
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Items tell it through their properties, which also come back from xdist's workers."""
    reports = (report for group in terminalreporter.stats.values() for report in group)
    calls = (report for report in reports if getattr(report, "when", "") == "call")
    if told := [v for call in calls for name, v in call.user_properties if name == "opcfg"]:
        from opcfg.pytest_items import summary_lines

        terminalreporter.section("opcfg")
        for line in summary_lines(told):
            terminalreporter.line(line)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("opcfg")
    if marker is None:
        return
    if "opcfg_case" not in metafunc.fixturenames:
        pytest.fail("a test marked opcfg must take the `opcfg_case` fixture", pytrace=False)
    cases = _session(metafunc.config).marked_cases(*marker.args, **marker.kwargs)
    metafunc.parametrize("opcfg_case", cases, ids=[case.id for case in cases], indirect=True)


@pytest.fixture
def opcfg_case(request: pytest.FixtureRequest) -> "Built":
    """The current case of a test marked `opcfg`: its block, inputs and reference."""
    if not hasattr(request, "param"):
        pytest.fail("`opcfg_case` needs the marker @pytest.mark.opcfg(SELECT)", pytrace=False)
    return _session(request.config).build(request.param)
