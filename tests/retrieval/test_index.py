"""The index of rows, and the thresholds for following a neighbour."""

import json

import pytest
from pyarrow import parquet

from peft_struct import Guidance, InputError, RetrievalIndex
from peft_struct.retrieval import features
from peft_struct.retrieval.duplicates import have_near_duplicates
from peft_struct.retrieval.guidance import fit_guidance
from peft_struct.retrieval.neighbours import Neighbour

ROWS = [
    ("int getSize() { return size; }", "int GetSize(){return size;}", "a/box.java:3"),
    ("void clear() { items.clear(); n = 0; }", "void Clear(){items.Clear();n = 0;}", "a/box.java:9"),
    ("int getLimit() { return limit; }", "int GetLimit(){return limit;}", "b/box.java:3"),
    ("void close() { file.close(); }", "void Dispose(){file.Dispose();}", "rows.csv:2"),
]


@pytest.fixture
def index():
    return RetrievalIndex(ROWS, "Java", "cs")


def test_an_input_gets_the_adapted_answer_of_its_nearest_row(index):
    near, far = map(index.nearest, ["int getMaxSize() { return maxSize; }", "while (x) { y++; }"])
    assert near[:2] == ("a/box.java:3", "int GetMaxSize(){return maxSize;}")
    assert 1 > near.similarity > 0.7 > far.similarity > 0
    assert index.nearest("nothing alike") is index.nearest("") is RetrievalIndex().nearest("int") is None


def test_a_row_retrieves_neither_itself_nor_its_own_file(index):
    source = ROWS[0][0]
    assert index.nearest(source) == ("a/box.java:3", ROWS[0][1], 1)
    assert index.nearest(source, avoid=source.replace(" ", "\n")).name == "b/box.java:3"
    assert index.nearest(source, "checkout/a/box.java:40").name == "b/box.java:3"
    assert index.nearest(ROWS[1][0], "checkout/a/box.java:40").name not in ("a/box.java:3", "a/box.java:9")
    assert index.nearest(source, "data/box.java:3").name == "a/box.java:3"
    # A table's rows have nothing to do with each other.
    assert index.nearest(ROWS[3][0], "data/rows.csv:2").name != "rows.csv:2"
    assert index.nearest("void close() { pipe.close(); }", "data/rows.csv:7").name == "rows.csv:2"


def test_the_nearest_rows_outvote_an_odd_one():
    rows = [(f"int {name}() {{ return 1; }}", f"int {name}(){{return 1;}}") for name in ("a", "b", "c")]
    index = RetrievalIndex([*rows, ("int d() { return 1; }", "throw new Odd();")], "java", "c_sharp")
    assert index.nearest("int e() { return 1; }").answer == "int e(){return 1;}"


def test_rows_come_and_go_and_a_correction_holds(index, tmp_path):
    assert index.add([(ROWS[0][0], f"int Size => {number};") for number in range(30)]) == 30
    assert index.nearest(ROWS[0][0]) == ("row 30", "int Size => 29;", 1)
    with pytest.raises(InputError, match="no row and no file named 'box"):
        index.remove(["row 30", "box.java"])
    assert index.remove(["row 30", "a/box.java"]) == 3
    index.save(tmp_path / "index")
    loaded = RetrievalIndex.load(tmp_path / "index")
    assert [*loaded] == [*index] and len(loaded) == 31
    assert loaded.nearest("int getSize() { return n; }") == index.nearest("int getSize() { return n; }")
    loaded.add([("x", "y")])
    assert loaded[31].name == "row 31"
    loaded.remove([row.name for row in loaded])
    loaded.save(tmp_path / "index")
    assert RetrievalIndex.load(tmp_path / "index").nearest("x") is None


@pytest.mark.parametrize(
    "row", ["ab", ("a",), ("a", ""), ("a", 1), ("\ud800", "b"), {"source": "a", "target": "b"}]
)
def test_a_bad_row_adds_nothing(index, row):
    with pytest.raises(InputError, match="a row is a source"):
        index.add([("a", "b"), row])
    assert len(index) == len(ROWS)


def test_a_search_of_rare_features_alone_finds_the_same_row(monkeypatch):
    index = RetrievalIndex([(f"def f(x): return x + name{number}", str(number)) for number in range(5000)])
    monkeypatch.setattr(features, "_MOST_POSTINGS", 100)
    assert index.nearest("def g(x): return x + name4321").answer == "4321"


def test_a_damaged_or_later_file_is_refused(index, tmp_path):
    index.save(path := tmp_path / "index")
    whole, table = path.read_bytes(), parquet.read_table(path)
    for damaged in (b"", whole[:-20], whole[:60] + bytes(8) + whole[68:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            RetrievalIndex.load(path)
    parquet.write_table(
        table.replace_schema_metadata({"peft_struct": json.dumps({"format_version": 2})}), path
    )
    with pytest.raises(InputError, match="format version 2"):
        RetrievalIndex.load(path)


def test_a_near_duplicate_has_four_fifths_of_the_tokens():
    texts = ["a b c d e f g h i j", "a b c d e f g h X Y", "a b c d e f g X Y Z", "j i h g f e d c b a"]
    assert list(have_near_duplicates(texts, ["other", texts[0]])) == [True, True, False, False]


def fitted(model, steered, neighbour):
    """Each argument says which of ten rows, the nearest first, that way of answering gets right."""

    def texts(pattern):
        return ["right" if mark == "+" else "wrong" for mark in pattern]

    neighbours = [Neighbour("", text, (10 - at) / 10) for at, text in enumerate(texts(neighbour))]
    return fit_guidance(
        lambda guidance: texts(steered if guidance.bonus else model),
        neighbours,
        ["right"] * 10,
        ["exact_match"],
    )


def test_thresholds_reach_just_as_far_as_they_help():
    guidance = fitted("----++++++", "--++++----", "++--------")
    assert (guidance.stand_in_from, guidance.steer_from) == (0.9, 0.7) and guidance.bonus
    uses = [guidance.use(Neighbour("", "", similarity)) for similarity in (0.9, 0.89, 0.7, 0.69)]
    assert uses == ["answer", "steering", "steering", "draft"]
    assert fitted("++++++----", "++++------", "+++-------") == Guidance()


def test_a_far_neighbour_is_only_a_draft_even_if_it_was_right_on_validation_rows():
    guidance = fitted("----------", "++++++++++", "++++++++++")
    uses = [guidance.use(Neighbour("", "", similarity)) for similarity in (0.25, 0.24)]
    assert uses == ["answer", "draft"]


def test_a_link_to_a_file_is_that_file(index, tmp_path):
    (tmp_path / "link.java").symlink_to(tmp_path / "a" / "box.java")
    assert index.nearest(ROWS[0][0], f"{tmp_path}/link.java:3").name == "b/box.java:3"


def test_what_was_not_compared_is_not_similar():
    start = "x = 1; " * 2400
    assert RetrievalIndex([(start + "a", "a")]).nearest(start + "b").similarity < 0.5
