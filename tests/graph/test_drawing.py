import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from peft_struct.cli import main
from peft_struct.graph import build_graph

CODE = 'def f(a):\n    b = "é" + a\n    return b\n'


def run(*arguments, **options):
    return CliRunner().invoke(main, ["graph", *map(str, arguments)], **options)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "mon modèle.py"
    path.write_bytes(CODE.encode())
    return path


def test_json_is_the_graph(file):
    assert json.loads(run(file).stdout) == build_graph(CODE, "python").to_dict()
    assert run("-", "--language", "Py", input=CODE).stdout == run(file).stdout


def test_a_header_is_read_in_the_language_of_its_folder(tmp_path):
    (tmp_path / "a.h").write_text("int f(int a);")
    (tmp_path / "a.cc").touch()
    graphs = (json.loads(run(tmp_path / "a.h", *options).stdout) for options in ((), ("--language", "c")))
    assert [graph["language"] for graph in graphs] == ["cpp", "c"]


def test_offsets_are_the_files_own_under_a_byte_order_mark_and_crlf(file):
    clean = json.loads(run(file).stdout)
    saved = CODE.replace("\n", "\r\n").encode("utf-8-sig")
    file.write_bytes(saved)
    graph = json.loads(run(file).stdout)
    assert graph["edges"] == clean["edges"]
    leaves = [node for node in graph["nodes"] if "text" in node]
    assert [saved[node["start_byte"] : node["end_byte"]].decode() for node in leaves] == [
        node["text"] for node in clean["nodes"] if "text" in node
    ]


def test_edges_can_be_chosen(file):
    graph = json.loads(run(file, "--edges", "data_flow").stdout)
    ends = [[graph["nodes"][edge[end]] for end in ("source", "target")] for edge in graph["edges"]]
    assert sorted((start["text"], start["line"], end["line"]) for start, end in ends) == [
        ("a", 1, 2),
        ("b", 2, 3),
    ]


def test_dot_has_every_edge(file):
    arrows = [line.strip() for line in run(file, "--format", "dot").stdout.splitlines() if " -> " in line]
    assert arrows == [
        f"{edge['source']} -> {edge['target']};" for edge in json.loads(run(file).stdout)["edges"]
    ]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot on PATH")
def test_graphviz_shows_code_as_it_is_written(file):
    texts = ['"]; <b> &amp; é', "\\N"]
    file.write_bytes(f"a = r'{texts[0]}' + r'{texts[1]}'".encode())
    drawn = subprocess.check_output(["dot", "-Tsvg"], input=run(file, "--format", "dot").stdout_bytes)
    assert set(texts) < {element.text for element in ElementTree.fromstring(drawn).findall(".//{*}text")}


@pytest.mark.parametrize(("name", "opening"), [("a.HTML", "<!doctype"), ("a.gv", "digraph"), ("a.out", "{")])
def test_the_name_of_the_output_sets_the_format(file, name, opening):
    assert run(file, "--out", file.with_name(name)).stdout == ""
    assert file.with_name(name).read_text(encoding="utf-8").startswith(opening)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", b"a", [], "a.txt: its name shows no language; pass --language"),
        ("a.py", b"a", ["--language", "cobol"], "unknown language 'cobol'"),
        ("a.py", b"a", ["--edges", "flow"], "unknown edge kind 'flow'"),
        ("a.py", b"a\n# caf\xe9", [], "a.py: line 2: not UTF-8"),
        pytest.param("a.py", b" " * 10_000_001, [], "a.py: larger than the limit", id="large"),
        ("a.py", b"a", ["--out", "./a.py"], "would overwrite the source"),
        ("a.py", b"a", ["--out", "missing/a.json"], "cannot write"),
    ],
)
def test_a_mistake_is_explained_and_harms_nothing(tmp_path, monkeypatch, name, content, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(content)
    result = run(name, *options)
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert message in result.stderr
    assert (tmp_path / name).read_bytes() == content


def test_drawing_loads_no_heavy_library(file):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "peft_struct",
        "graph",
        file,
        "--out",
        file.with_name("a.html"),
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "jinja2" in imported
    assert not imported & {"torch", "transformers", "peft", "datasets", "numpy"}
