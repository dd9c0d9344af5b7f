import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch

from peft_struct import GraphCollator, InputError, build_graph
from peft_struct.graph import EDGE_KINDS
from peft_struct.graph.table import EDGE, FEATURE, LINK, NODE, kind_bucket
from peft_struct.graph.variable_features import FEATURES, variable_features
from tests.tiny import tiny_tokenizer

CODE = "def f(a):\n    b = a  # note\n    if b:\n        return 'é'\n"


def collate(rows, **options):
    return GraphCollator(tiny_tokenizer(), "python", **{"cache": False, **options})(rows)


def entries(batch, what, row=0):
    table = batch["code_graph"][row]
    return table[table[:, 0] == what][:, 1:].tolist()


def spelt(batch, row=0):
    """Each linked node's text, read off the batch's own ids."""
    ids = {}
    for position, node, _ in entries(batch, LINK, row):
        ids.setdefault(node, []).append(batch["input_ids"][row, position])
    return {node: tiny_tokenizer().decode(each).strip() for node, each in ids.items()}


@pytest.mark.parametrize("task_type", ["SEQ_2_SEQ_LM", "CAUSAL_LM"])
def test_a_row_holds_the_graph_of_its_code_at_its_tokens(task_type):
    batch, graph = collate([CODE, CODE * 3], task_type=task_type), build_graph(CODE, "python")
    assert [kind for kind, _, _ in entries(batch, NODE)] == list(map(kind_bucket, graph.tree.kinds))
    assert entries(batch, EDGE) == [
        [*pair, EDGE_KINDS.index(kind)] for kind in EDGE_KINDS for pair in graph.edges[kind]
    ]
    texts = spelt(batch)
    assert texts.keys() == set(graph.tree.leaves)
    assert all(graph.tree.text(leaf) in text for leaf, text in texts.items())


def test_a_cut_row_keeps_only_what_its_tokens_reach():
    short, long = (collate([CODE * copies], source_length=16) for copies in (1, 200))
    assert all(entries(short, what) == entries(long, what) for what in (NODE, EDGE, LINK))
    nodes = len(entries(short, NODE))
    assert nodes < len(build_graph(CODE, "python").tree)
    assert max(node for edge in entries(short, EDGE) for node in edge[:2]) == nodes - 1


def test_the_halves_of_a_pair_are_not_connected():
    batch = collate([{"source": "x = 1", "second": "y = x"}])
    border = len(build_graph("x = 1", "python").tree)
    assert all((source < border) == (target < border) for source, target, _ in entries(batch, EDGE))
    assert list(spelt(batch).values()) == ["x", "=", "1", "y", "=", "x"]


def test_a_mention_has_its_variables_counts_and_the_constructs_that_it_shares():
    graph = build_graph("def f(a, b):\n    g(a, a)\n    a = 1", "python")
    found = {}
    for leaf, place, word in variable_features(graph):
        found.setdefault((graph.tree.text(leaf), leaf), {})[FEATURES[place]] = word
    first, second, third, last = (each for (text, _), each in found.items() if text == "a")
    assert second == {
        "reads": "2",
        "definitions": "2",
        "parent": "argument_list",
        "grandparent": "call",
        "meets_previous": "function_definition",
        "meets_next": "argument_list",
    }
    assert (third["meets_previous"], third["meets_next"]) == ("argument_list", "block")
    assert "meets_previous" not in first and "meets_next" not in last
    assert [each["reads"] for (text, _), each in found.items() if text == "b"] == ["0"]


@pytest.mark.parametrize("length", [24, 512])
def test_features_stay_on_their_variables_in_a_pair_that_is_cut(length):
    batch = collate([{"source": "x = 1; " * 6, "second": "y = [2, x]; " * 6}], source_length=length)
    variables = {node for node, text in spelt(batch).items() if text in ("x", "y")}
    assert {node for node, _, _ in entries(batch, FEATURE)} == variables
    assert {spelt(batch)[node] for node in variables} == {"x", "y"}


def test_scrambling_moves_the_edges_and_drops_what_is_read_off_them():
    true, scrambled = collate([CODE]), collate([CODE], scrambled=True)
    assert entries(true, FEATURE) and not entries(scrambled, FEATURE)
    assert all(entries(true, what) == entries(scrambled, what) for what in (NODE, LINK))
    assert [edge[2] for edge in entries(true, EDGE)] == [edge[2] for edge in entries(scrambled, EDGE)]
    assert (
        sum(edge in entries(true, EDGE) for edge in entries(scrambled, EDGE)) < len(entries(true, EDGE)) / 5
    )
    assert torch.equal(scrambled["code_graph"], collate([CODE], scrambled=True)["code_graph"])


def test_the_cache_goes_by_content_tokenizer_and_analysis(tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr(
        "peft_struct.graph.table.build_graph", lambda *args: built.append(1) or build_graph(*args)
    )
    expected = collate([CODE, CODE], cache=tmp_path)["code_graph"]
    assert torch.equal(collate([CODE, CODE], cache=tmp_path)["code_graph"], expected)
    assert len(built) == 1

    (file,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    file.write_bytes(file.read_bytes()[:99])
    assert torch.equal(collate([CODE, CODE], cache=tmp_path)["code_graph"], expected)
    assert len(built) == 2

    other = tiny_tokenizer()
    other.add_tokens(["note"])
    GraphCollator(other, "python", cache=tmp_path)([CODE])
    collate([CODE + "x"], cache=tmp_path)
    monkeypatch.setattr("peft_struct.tasks.graph_store.code_version", lambda: "next")
    collate([CODE], cache=tmp_path)
    assert len(built) == 5


def test_the_cache_does_not_spell_the_code(tmp_path):
    contents = []
    for folder, code in (("one", "q = 1"), ("other", "z = 7")):
        collate([code], cache=tmp_path / folder)
        [path] = (tmp_path / folder).rglob("*.sqlite")
        with closing(sqlite3.connect(path)) as database:
            contents += database.execute("SELECT content FROM graphs").fetchall()
    assert contents[0] == contents[1]


def test_labels_may_be_any_whole_numbers():
    rows = [{"source": "x", "label": label} for label in (0, np.int64(2), torch.tensor(1), True)]
    assert collate(rows)["labels"].tolist() == [0, 2, 1, 1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (CODE, "a list"),
        ([], "a list"),
        ([{"code": CODE}], "under `source`.*has: code"),
        ([{"source": CODE, "label": "buggy"}], "a class index, a score"),
        ([{"source": CODE, "label": [1]}, {"source": CODE, "label": [1, 0]}], "of one length"),
        ([{"source": CODE, "label": 1, "target": "x"}], "not both"),
        ([{"source": CODE, "target": "x"}, CODE], "must all have"),
    ],
)
def test_bad_rows_are_refused(rows, cause):
    with pytest.raises(InputError, match=cause):
        collate(rows)


def test_a_cache_that_cannot_be_written_changes_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert torch.equal(collate([CODE], cache=tmp_path / "file")["code_graph"], collate([CODE])["code_graph"])


def test_code_past_the_parsers_limits_gets_a_root_alone():
    batch = collate(["x = " + "(" * 30_000 + "1" + ")" * 30_000], source_length=16)
    assert batch["code_graph"][0, :, 0].tolist() == [NODE]


def test_a_task_type_is_checked():
    with pytest.raises(InputError, match="task_type must be one of"):
        collate([CODE], task_type="causal")


@pytest.mark.parametrize("labels", [[0.5, 2], [[1.0, 0.0, 1.0], np.array([0, 1, 0])]])
def test_a_label_may_be_a_score_or_one_for_each_of_several(labels):
    batch = collate([{"source": CODE, "label": label} for label in labels])
    assert batch["labels"].dtype == torch.float32
    assert batch["labels"].tolist() == np.array(labels).tolist()


@pytest.mark.parametrize("place", ["header", "graph"])
def test_a_damaged_cache_file_is_noticed_and_rebuilt(tmp_path, place):
    wanted = collate([CODE], cache=tmp_path)["code_graph"]
    [path] = tmp_path.rglob("*.sqlite")
    content = bytearray(path.read_bytes())
    content[
        content.index(np.int32([NODE, kind_bucket("module")]).tobytes()) + 4 if place == "graph" else 0
    ] ^= 1
    path.write_bytes(content)
    for _ in range(2):
        assert torch.equal(collate([CODE], cache=tmp_path)["code_graph"], wanted)


def test_the_cache_stops_growing_at_its_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("PEFT_STRUCT_CACHE_GB", "0.00005")
    rows = [CODE * number for number in range(1, 12)]
    for row in rows:
        assert torch.equal(collate([row], cache=tmp_path)["code_graph"], collate([row])["code_graph"])
    [path] = tmp_path.rglob("*.sqlite")
    assert 20_000 < path.stat().st_size < 55_000
