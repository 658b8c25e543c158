import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import cli

import opcfg
from opcfg.config import default_selection
from opcfg.config.document import MAX_BYTES

SAMPLE = Path(__file__).with_name("config_format_1.yaml")


def cases(path):
    registry = opcfg.load_config(path)
    names = sorted(set(registry.names()) - set(opcfg.builtin().names()))
    return [(case.id, repr(case.args)) for case in registry.cases(*(f"{name}/*" for name in names))]


def written(tmp_path, text, name="c.yaml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def test_the_stored_sample_runs_and_stands_for_its_own_entries(tmp_path):
    ran = cli("run", "--config", SAMPLE, "--check", "forward", "--json", tmp_path / "r.json")
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert ran.returncode == 0, ran.stdout
    passed = {r["id"].split("/")[0] for r in results if r["status"] == "passed"}
    assert passed == {"my_conv", "my_sum", "my_pattern"}


def test_a_list_is_a_value_and_alternatives_are_explicit():
    found = dict(cases(SAMPLE))
    assert "'kernel': (3, 3)" in found["my_conv/small/num_filter=4"]
    assert "'kernel': (1, 2)" in found["my_conv/large/num_filter=5"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("[3, 3]", "(3, 3)").replace("[1, 1]", "(1,1)"),
        lambda text: text.replace("true", "True").replace("0.001", "1e-3"),
        lambda text: f"---\n{text}\n---\n",
    ],
)
def test_files_as_people_save_them(tmp_path, save):
    assert cases(written(tmp_path, save(SAMPLE.read_text()))) == cases(SAMPLE)


def test_json_with_tabs_is_the_same(tmp_path):
    text = json.dumps(yaml.safe_load(SAMPLE.read_text()), indent="\t")
    assert cases(written(tmp_path, text, "c.json")) == cases(SAMPLE)


ENTRY = "entries:\n  a:\n    based_on: exp\n"
GRAPH = "entries:\n  a:\n    nodes: {x: exp, y: exp}\n"
KNOWN = """known_failures:
  ours:
    select: exp/matrix
    checks: [gradient]
    symptom: value
    reason: why
"""
BOMB = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else '1'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "needs `entries`"),
        ("format: 2\n" + ENTRY, 1, "upgrade opcfg"),
        (ENTRY + "    based_on: log\n", 4, "appears twice"),
        (ENTRY + "    arg: {}\n", 4, "did you mean 'args'"),
        (ENTRY.replace("exp", "Convolutoin"), 3, "did you mean 'Convolution'"),
        (ENTRY + "    args:\n      x: {each: []}\n", 5, "alternatives is empty"),
        (ENTRY + "    args:\n      x,y: {rows: [[1]]}\n", 5, "needs 2 values"),
        (ENTRY + "    args:\n      data: {normal: [-1]}\n", 5, "whole numbers"),
        (ENTRY + "    args:\n      data: {uniform: [3], low: 2, high: 1}\n", 5, "low the smaller"),
        (ENTRY + "    args:\n      data: {indices: [3], high: 0}\n", 5, "no index is"),
        (ENTRY + "    args:\n      data: {normal: [99999, 99999]}\n", 5, "past the limit"),
        (GRAPH + "    args: {x.data: {link: y}, y.data: {link: x}}\n", 4, "form a cycle"),
        (KNOWN.replace("exp/", "exq/"), 3, "matches no case"),
        (KNOWN.replace("gradient", "gradeint"), 4, "did you mean 'gradient'"),
        (KNOWN.replace("value", "wrong"), 5, "unknown symptom"),
        (KNOWN.replace("value", "declaration"), 5, "unknown symptom"),
        (KNOWN.replace(" why", ""), 6, "reason is empty"),
        (KNOWN.replace("    reason: why", ""), 2, "needs `reason`"),
        (KNOWN.replace("ours", "clip-ignores-add"), 2, "a registered defect has this name"),
        (ENTRY + "    args: {k: (3, 3}\n", 4, "no closing bracket"),
        (ENTRY + "    args: !!python/object/apply:print [1]\n", 4, "are not read"),
        (ENTRY + "\targs: {}\n", 4, "not tabs"),
        (ENTRY.encode() + b"# caf\xe9\n", 4, "not UTF-8"),
        ("[" * 10_000, 1, "nested deeper|nesting depth"),
        ("[" * 33 + "]" * 33, 1, "nested deeper"),
        ("a: &a [*a]", 1, "no earlier value"),
        (BOMB, 6, "with its aliases"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, line, message):
    with pytest.raises(opcfg.OpcfgError, match=rf"c\.yaml:{line}: .*({message})"):
        opcfg.load_config(written(tmp_path, text))


def test_a_huge_file_is_refused(tmp_path):
    with pytest.raises(opcfg.OpcfgError, match="larger than the limit"):
        opcfg.load_config(written(tmp_path, "#" * (MAX_BYTES + 1)))


VALUES = st.recursive(
    st.booleans() | st.integers(-(2**40), 2**40) | st.floats(allow_nan=False) | st.none(),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=6,
)


@given(VALUES, st.sampled_from([json.dumps, yaml.safe_dump]))
def test_values_survive_a_round_trip(tmp_path_factory, value, dump):
    text = dump(
        {"entries": {"a": {"based_on": "exp", "args": {"k": json.loads(json.dumps(value))}}}}
    )
    path = written(tmp_path_factory.getbasetemp(), text.replace("Infinity", ".inf"))
    assert repr(opcfg.load_config(path).case("a/matrix").args["k"]) == repr(value)


PIECES = [
    "",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    ":",
    ",",
    "\n",
    "- ",
    "&a ",
    "*a",
    "DROP",
    "1e9",
    "-1",
    "x",
    "\0",
    "~",
    "[]",
    "{}",
]


@given(st.data())
def test_any_damage_gives_a_registry_or_a_message(tmp_path_factory, data):
    for _ in range(10):
        words = SAMPLE.read_text().split(" ")
        place = data.draw(st.sampled_from([n for n, word in enumerate(words) if word]))
        words[place] = data.draw(st.sampled_from(PIECES)) + "\n" * words[place].endswith("\n")
        try:
            assert opcfg.load_config(
                written(tmp_path_factory.getbasetemp(), " ".join(words))
            ).names()
        except opcfg.OpcfgError as error:
            assert "c.yaml:" in str(error)


def test_json_with_sorted_keys_and_escapes_means_the_same(tmp_path):
    content = yaml.safe_load(SAMPLE.read_text())
    content["entries"]["my_sum"]["accuracy"]["reason"] = "\N{GRINNING FACE}"
    (tmp_path / "c.json").write_text(json.dumps(content, sort_keys=True))
    (case,) = opcfg.load_config(tmp_path / "c.json").cases("my_pattern/base")
    assert list(case.ops) == ["Convolution", "Activation"]


def test_switches_are_true_or_false_unless_they_are_names(tmp_path):
    args = "    args: {a: yes, b: Off, c: 'no', cudnn_tune: {each: [off]}}"
    found = opcfg.load_config(written(tmp_path, ENTRY + args)).case("a/matrix").args
    assert [found[key] for key in ("a", "b", "c", "cudnn_tune")] == [True, False, "no", "off"]


def test_only_abstract_entries_select_nothing_and_only_known_failures_everything(tmp_path):
    with pytest.raises(opcfg.OpcfgError, match=r"c\.yaml:2: every entry is abstract"):
        default_selection(opcfg.load_config(written(tmp_path, ENTRY + "    abstract: yes")))
    assert default_selection(opcfg.load_config(written(tmp_path, KNOWN))) == []


def test_a_known_failure_is_attached_to_the_cases_that_it_selects(tmp_path):
    python = "import opcfg\nk = opcfg.KnownFailure('py', select='exp', symptom='hang', reason='r')"
    registry = opcfg.load_config(written(tmp_path, KNOWN), written(tmp_path, python, "c.py"))
    names = {c.id: [k.name for k in c.known_failures] for c in registry.cases("exp", "log")}
    assert (names["exp/matrix"], names["log/matrix"]) == (["ours", "py"], [])
    assert sum(found == ["ours", "py"] for found in names.values()) == 1
