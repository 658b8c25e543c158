import json
from collections import Counter
from dataclasses import replace
from functools import partial
from random import Random

import pytest
from support import IS_MXNET1, cli, python

import opcfg
from opcfg.backend.instantiate import instantiate
from opcfg.catalog.composite.graphs import batch_norm, chain, convolution, dense, fixed, negative
from opcfg.checks.ways import Way
from opcfg.config.document import as_yaml
from opcfg.defects.register import REGISTER
from opcfg.numerics.answers import Answers
from opcfg.report.causes import causes
from opcfg.report.html import page
from opcfg.report.terminal import summary_lines
from opcfg.runner.jobs import Job
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.search.drawn import Drawn
from opcfg.search.explore import Explorer
from opcfg.search.generate import surrounded
from opcfg.search.generate.draw import draw, kind_of
from opcfg.search.generate.growing import Growing
from opcfg.search.generate.steering import Steering
from opcfg.search.saving import as_config
from opcfg.search.shrink import Search
from opcfg.spec import link
from opcfg.spec.case import Case

pytestmark = pytest.mark.xdist_group("explore")

PRELU_IN_A_NETWORK = chain(
    "network",
    "last",
    "other",
    conv=convolution(2, 8, 3, 3),
    tanh=("tanh", {"data": link("conv")}),
    prelu=("LeakyReLU", {"data": link("tanh"), "gamma": fixed(8), "act_type": "prelu"}),
    sine=("sin", {"data": link("prelu")}),
    last=negative("sine"),
    other=("exp", {"data": link("conv")}),
)


@pytest.fixture(scope="module")
def results():
    with pytest.MonkeyPatch.context() as patch:
        # The CPU decides which kernels exist, and which defects steering avoids.
        patch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
        with Worker() as worker:
            return {r.id: r for r in Explorer(0, known=True).results(worker, range(45))}


@pytest.fixture(scope="module")
def failure(worker):
    """With the register off, as `explore` would have drawn and shrunk it."""
    case = opcfg.builtin().extended(*PRELU_IN_A_NETWORK).case("network/base")
    graph = worker.value_of(partial(instantiate, case, 0))
    entries = {node.name: node.facts.operator for node in case.nodes}
    ways = Way("imperative"), Way("static_shape", training=True, request="add")
    drawn = Drawn("graph/7", "network", graph, entries, ways)
    programs = worker.value_of(lambda: [drawn.program(way, Answers(graph), 0) for way in ways])
    (result,) = Judge(()).results(worker, [drawn.job(0, programs)])
    return Explorer(0, known=False).concluded(worker, drawn, result)


def test_graphs_are_valid_and_of_every_kind(results):
    kinds = Counter(result.observed["graph_kind"] for result in results.values())
    assert kinds == {"operator": 15, "network": 15, "odd": 15}
    assert sum(result.status in ("passed", "known") for result in results.values()) >= 41
    assert len({operator for result in results.values() for operator in result.ops}) > 80
    assert max(len(result.ops) for result in results.values()) >= 12


def test_no_graph_has_a_dtype_that_the_build_lacks(worker):
    results = Explorer(0, known=True).results(worker, range(0, 180, 3))
    assert [r.id for r in results if r.message.startswith("this build has no")] == []


def test_steering_leaves_the_usual_layers_in_networks(results):
    networks = [r for r in results.values() if r.observed["graph_kind"] == "network"]
    usual = {"Convolution", "BatchNorm", "Activation", "LeakyReLU", "Pooling", "FullyConnected"}
    assert usual <= {operator for result in networks for operator in result.ops}


def _met_in_plain_calls(numbers):
    graphs = [draw(n, 0, True)[0] for n in numbers if kind_of(n) != "operator"]
    return [
        drawn.id
        for drawn in graphs
        if Steering(True, drawn.environment).avoids(Answers(drawn.graph), drawn.graph.nodes)
    ]


def test_steering_holds_for_the_kernels_that_a_graph_runs_with(worker):
    assert worker.value_of(partial(_met_in_plain_calls, range(120, 180))) == []


def test_graphs_run_in_many_ways(results):
    ways = " ".join(way for result in results.values() for way in result.observed["ways"])
    words = ["imperative", "static_shape", "executor", "reloaded", "fused", "grad_req=add", "again"]
    assert [word for word in words if word not in ways] == []


def test_an_id_reruns_its_graph_whatever_else_runs(results, tmp_path):
    ids = ["graph/10", "graph/11", "graph/12"]
    ran = cli("explore", *ids, "--json", tmp_path / "r.json", PYTHONHASHSEED="5")
    again = opcfg.Report.load(tmp_path / "r.json").results
    assert ran.returncode == any(results[name].status.is_unexpected for name in ids)
    told = [(r.ops, r.observed["ways"], r.status, r.error_ratio) for r in again]
    assert told == [
        (r.ops, r.observed["ways"], r.status, r.error_ratio) for r in map(results.get, ids)
    ]


def test_shards_hold_each_graph_once(worker):
    explorer = Explorer(1, known=True)
    shards = [[r for t in explorer.tasks(range(6), (n, 2)) for r in t(worker)] for n in (1, 2)]
    assert sorted(r.id for shard in shards for r in shard) == [f"graph/{n}" for n in range(6)]
    assert all(shards)


def test_only_the_first_batch_starts_after_the_minutes_have_passed(worker):
    first, second = Explorer(0, known=True, minutes=0).tasks(range(121))
    assert next(first(worker)).id.startswith("graph/")
    assert list(second(worker)) == []


def test_a_failure_shrinks_to_its_cause_and_the_plainest_way(failure):
    shrunk = failure.observed["shrunk"]
    assert (failure.status, shrunk["cause"]) == ("failed", "wrong gradient in LeakyReLU")
    assert len(shrunk["nodes"]) <= 3
    assert "grad_req=write" in shrunk["way"]
    assert "static_shape" not in shrunk["way"]


def test_shrinking_passes_over_what_a_registered_formula_explains(worker):
    job = Job(opcfg.builtin().case("Cast/dtype=bfloat16"), "forward")
    finding = next(Judge(()).results(worker, [job])).findings[0]
    assert worker.value_of(Search(job, finding))
    assert worker.value_of(Search(job, finding, wants_new=True)) is None


def test_its_script_needs_no_opcfg(failure):
    ran = python(
        "-c", "import sys; sys.modules['opcfg'] = None\n" + failure.observed["shrunk"]["script"]
    )
    assert "AssertionError" in ran.stderr


def test_its_config_meets_the_same_defect(failure, worker, tmp_path):
    (tmp_path / "saved.yaml").write_text(as_yaml(failure.observed["shrunk"]["config"]))
    case = opcfg.load_config(tmp_path / "saved.yaml").case("graph-7/base")
    (result,) = Judge(REGISTER).results(worker, [Job(case, "ways")])
    assert "prelu-slope-gradient-in-graph" in result.defects


def test_the_config_of_any_graph_loads_and_gives_its_operators(worker, tmp_path):
    for drawn, _ in worker.run([partial(draw, number, 0, True) for number in range(12)]):
        (tmp_path / "saved.yaml").write_text(as_yaml(as_config(drawn)))
        name = drawn.id.replace("/", "-")
        assert opcfg.load_config(tmp_path / "saved.yaml").case(f"{name}/base").ops == drawn.case.ops


def test_a_cause_is_told_once_with_its_count_and_its_graph(failure, tmp_path):
    report = opcfg.Report({"seed": 3}, (replace(failure, id="graph/4"), failure))
    report.save(tmp_path / "r.json")
    report = opcfg.Report.load(tmp_path / "r.json")
    assert [cause.count for cause in causes(report.results)] == [2]
    text = "\n".join(summary_lines(replace(report, rerun_options=("--seed", "3"))))
    assert "FAILED graph/4 and 1 more with this cause" in text
    assert text.count("rerun: opcfg explore graph/4 --seed 3") == 1
    html = page("run", {**report._content(), "rerun_options": []})
    assert html.count('<svg class="graph"') == html.count("<summary>Script") == 1
    assert ">LeakyReLU</text>" in html
    assert json.loads((tmp_path / "r.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"graphs": ["Convolution"]}, "not the id of a random graph"),
        ({"graphs": 0}, "from 1 to"),
        ({"minutes": -1}, "must be positive"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(opcfg.OpcfgError, match=cause):
        opcfg.explore(**arguments)


@pytest.mark.parametrize(
    ("entry", "defect"),
    [
        ("hard_sigmoid", "hard-sigmoid-spoils-shared-gradient"),
        ("_npi_diff", "diff-clears-its-input"),
    ],
)
def test_an_operator_amid_arithmetic_shows_what_it_spoils_in_place(worker, entry, defect):
    def job(seed):
        growing = Growing(Case("graph/0", "graph", ()), seed, lambda answers, nodes: False)
        with growing.undone_if_rejected():
            surrounded.grow(growing, entry, Random(seed))
            answers = growing.answers()
            drawn = Drawn(f"graph/{seed}", "odd", answers.graph, growing.entries)
            program = drawn.program(Way(training=True, request="write"), answers, seed)
            return program and drawn.job(seed, [program])
        return None

    jobs = worker.value_of(lambda: list(filter(None, map(job, range(20)))))
    results = list(Judge(REGISTER).results(worker, jobs))
    assert [result.message for result in results if result.status.is_unexpected] == []
    assert defect in {name for result in results for name in result.defects}


def test_a_gradient_whose_error_has_no_bound_is_not_held_to_that_of_a_probe(worker):
    """On a batch of two, each BatchNorm divides by a difference that errors soon outgrow."""
    layers, data = {}, fixed(2, 8)
    for n in range(6):
        name, norm = batch_norm(f"dense{n}", 8)
        layers |= {f"dense{n}": dense(data), f"norm{n}": (name, norm | {"use_global_stats": False})}
        data = link(f"norm{n}")
    case = opcfg.builtin().extended(*chain("deep", **layers)).case("deep/base/native")
    results = list(Judge(()).results(worker, [Job(case, "gradient", seed) for seed in range(6)]))
    assert [result.message for result in results if result.status != "passed"] == []
    assert any("unprobed" in result.observed for result in results)


def test_networks_have_one_two_and_three_spatial_axes(worker):
    drawn = worker.run([partial(draw, number, 0, True) for number in range(1, 130, 3)])
    layers = [node for graph, _ in drawn for node in graph.graph.find("Convolution")]
    assert {len(node.attrs["kernel"]) for node in layers} == {1, 2, 3}


def test_backward_through_a_partition_meets_its_defects(monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
    case = opcfg.builtin().case("graph.pooled-convolution/base")
    way = Way(partitioned=("Pooling",), training=True, request="write")
    with Worker() as worker:
        graph = worker.value_of(partial(instantiate, case, 0))
        drawn = Drawn("graph/0", "network", graph, {node.name: node.entry for node in case.nodes})
        program = worker.value_of(lambda: drawn.program(way, Answers(graph), 0))
        (result,) = Judge(REGISTER).results(worker, [drawn.job(0, [program])])
    assert result.status == "known"
    assert IS_MXNET1 or result.defects == ("partition-misplaces-pooling-gradient",)
