import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.graph_coverage import code_rows
from peft_struct.analysis import LANGUAGES, grammar_of, language_of
from peft_struct.graph import EDGE_KINDS, build_graph

FIXTURES = Path(__file__).parent.parent / "analysis" / "fixtures"
WHOLE = [path for path in sorted(FIXTURES.iterdir()) if not path.name.startswith("broken")]
each_fixture = pytest.mark.parametrize("path", WHOLE, ids=lambda path: path.name)


def graph_of(path):
    return build_graph(path.read_text(encoding="utf-8"), language_of(path))


def rewritten(tree, replacements):
    """The source with each (start, end, text) put in."""
    source = tree.source
    for start, end, text in sorted(replacements, reverse=True):
        source = source[:start] + text.encode() + source[end:]
    return source.decode()


def assert_well_formed(graph):
    tree, leaves = graph.tree, set(graph.tree.leaves)
    assert tree.starts == sorted(tree.starts)
    for parent, child in graph.edges["child"]:
        assert parent < child
        assert tree.starts[parent] <= tree.starts[child] < tree.ends[child] <= tree.ends[parent]
    for kind in ("next_leaf", "same_name", "data_flow", "computed_from"):
        assert {node for edge in graph.edges[kind] for node in edge} <= leaves
    assert {statement for _, statement in graph.edges["control"]} <= set(graph.analysis.statements)


def test_to_dict():
    data = json.loads(json.dumps(build_graph("é = 1\nif é:\n    b = é + é", "Py").to_dict()))
    nodes = data["nodes"]

    def edges(kind):
        ends = [
            (nodes[edge["source"]], nodes[edge["target"]]) for edge in data["edges"] if edge["kind"] == kind
        ]
        return [
            tuple(f"{node.get('text', node['kind'])}@{node['start_byte']}" for node in pair) for pair in ends
        ]

    assert (data["language"], data["partial"]) == ("python", False)
    assert nodes[0] == {"id": 0, "kind": "module", "line": 1, "start_byte": 0, "end_byte": 29}
    assert nodes[3] == {
        "id": 3, "kind": "identifier", "line": 1, "start_byte": 0, "end_byte": 2, "text": "é", "type": "int"
    }  # fmt: skip
    assert {edge["kind"] for edge in data["edges"]} == set(EDGE_KINDS)
    assert len(edges("child")) == len(nodes) - 1
    assert edges("next_leaf")[:3] == [("é@0", "=@3"), ("=@3", "1@5"), ("1@5", "if@7")]
    assert edges("same_name") == [("é@10", "é@0"), ("é@22", "é@10"), ("é@27", "é@22")]
    assert edges("data_flow") == [("é@0", "é@10"), ("é@0", "é@22"), ("é@0", "é@27")]
    assert edges("computed_from") == [("é@22", "b@18"), ("é@27", "b@18")]
    assert edges("control") == [("if_statement@7", "expression_statement@18")]


@each_fixture
def test_renaming_changes_no_edge(path):
    graph = graph_of(path)
    tree, generator = graph.tree, random.Random(0)
    # Names that mean something to the language itself must stay.
    names = {variable.name for variable in graph.analysis.variables if variable.definitions} - {"value"}
    endings = {name.lstrip("$"): f"_{generator.randrange(1000)}" for name in sorted(names)}
    kinds = grammar_of(tree.language).identifiers | {"hash_key_symbol"}
    renamed = [
        (tree.ends[leaf], tree.ends[leaf], endings[tree.text(leaf).lstrip("$")])
        for leaf in tree.leaves
        if tree.kinds[leaf] in kinds and tree.text(leaf).lstrip("$") in endings
    ]
    assert len(renamed) > 20
    assert build_graph(rewritten(tree, renamed), tree.language).edges == graph.edges


@each_fixture
@pytest.mark.parametrize("seed", range(2))
def test_layout_and_comments_change_no_edge(path, seed):
    graph = graph_of(path)
    tree, generator = graph.tree, random.Random(seed)
    marker = "#" if tree.language in ("python", "ruby") else "//"
    changes = [
        (start, end, generator.choice(["", f"{marker} x = y; return\n\n{marker} é"]))
        for start, end in tree.comments
    ]
    fillers = ["  ", "\t"] + ([" /* x = 1; */ ", "\n"] if marker == "//" else [])
    changes += [
        (tree.ends[leaf], tree.ends[leaf], generator.choice(fillers))
        for leaf in tree.leaves
        if tree.kinds[leaf] in (",", "(")
    ]
    code = rewritten(tree, changes)
    assert build_graph(code.replace("\n", "\r\n") if seed else code, tree.language).edges == graph.edges


def test_the_hash_seed_changes_nothing():
    program = (
        "import sys; from pathlib import Path; from peft_struct.analysis import language_of;"
        "from peft_struct.graph import build_graph;"
        "print([build_graph(Path(p).read_text('utf-8'), language_of(p)).to_dict() for p in sys.argv[1:]])"
    )
    outputs = {
        subprocess.run(
            [sys.executable, "-X", "utf8", "-c", program, *WHOLE],
            env={**os.environ, "PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in "012"
    }
    assert len(outputs) == 1
    assert b"data_flow" in outputs.pop()


@pytest.mark.parametrize("language", LANGUAGES)
def test_cut_and_mutated_source_gives_a_well_formed_graph(language):
    generator = random.Random(0)
    texts = [rewritten(tree, [(*span, "") for span in tree.comments]) for tree in trees_in(language)]
    pieces = [re.findall(r"\s+|\w+|.", piece) for text in texts for piece in text.split("\n\n") if piece]
    partial = 0
    for _ in range(400):
        tokens = list(generator.choice(pieces))
        for _ in range(generator.randint(1, 4)):
            at, other = generator.randint(0, len(tokens)), generator.choice(pieces)
            graft = other[generator.randrange(len(other)) :][: generator.randrange(8)]
            tokens[at : at + generator.choice([0, 1, 3, 1000])] = graft
        graph = build_graph("".join(tokens), language)
        assert_well_formed(graph)
        partial += graph.partial
    assert partial > 100


def trees_in(language):
    return [graph_of(path).tree for path in WHOLE if language_of(path) == language]


def test_real_rows(assets):
    rows, partial, flowing = Counter(), Counter(), Counter()
    for _, language, code in code_rows(assets / "data", every=25):
        graph = build_graph(code, language)
        assert_well_formed(graph)
        rows[language] += 1
        partial[language] += graph.partial
        flowing[language, graph.partial] += bool(graph.edges["data_flow"])
    assert rows.keys() == set(LANGUAGES) - {"typescript"}  # which no data set at hand has
    for language in rows:
        assert partial[language] <= rows[language] * (0.3 if language == "c" else 0.05)
        assert flowing[language, False] > rows[language] * 0.5
    # Macros break many C functions, whose graphs must still be of use.
    assert flowing["c", True] > partial["c"] * 0.9
