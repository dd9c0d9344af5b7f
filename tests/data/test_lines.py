import io

import pytest

from peft_struct.data.lines import MAX_TEXT_CHARS, decode_lines, read_lines, read_parallel
from peft_struct.errors import InputError
from tests.tasks.files import write


def pairs(folder, left, right):
    return read_parallel(write(folder / "left", left), write(folder / "right", right))


@pytest.mark.parametrize(
    "left",
    ["a\nb\nc", "\ufeffa\r\nb\r\nc\r\n", "a\rb\rc\r", "a\nb\nc\n\n\n", "\na\n  \nb\nc\n", " a \nb\t\nc\n"],
)
def test_a_file_as_people_save_it_pairs_like_a_clean_one(tmp_path, left):
    assert pairs(tmp_path, left, "A\nB\nC\n") == [("a", "A"), ("b", "B"), ("c", "C")]


def test_an_emptied_line_shifts_nothing(tmp_path):
    assert pairs(tmp_path, "a\n\nc\n", "A\nB\nC\n") == [("a", "A"), ("", "B"), ("c", "C")]
    assert pairs(tmp_path, "a\nb\n", "A\n\n") == [("a", "A"), ("b", "")]


def test_blank_lines_that_allow_two_pairings_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"left, line 2: blank.*ambiguous"):
        pairs(tmp_path, "a\n\nc\nd\ne\n", "A\nB\nC\n\nE\n")


def test_unequal_files_are_named_with_both_counts(tmp_path):
    with pytest.raises(InputError, match=r"left has 3 rows but .*right has 2"):
        pairs(tmp_path, "a\nb\nc\n", "A\nB\n")


def test_only_line_endings_end_a_line(tmp_path):
    assert read_lines(write(tmp_path / "code", "a\x0cb\u2028c\x85d\n")) == ["a\x0cb\u2028c\x85d"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb\ncaf\xe9\n", "line 3: not UTF-8"),
        ("a\n".encode("utf-16"), "line 1: not UTF-8"),
        (b"a\n" + b"x" * (MAX_TEXT_CHARS + 1), "line 2: over 1,000,000"),
    ],
    ids=["latin-1", "utf-16", "long"],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=f"code, {message}"):
        read_lines(write(tmp_path / "code", content))


def test_a_file_without_line_feeds_is_not_read_whole(monkeypatch):
    monkeypatch.setattr("peft_struct.data.lines.MAX_LINE_BYTES", 100)
    stream = io.BytesIO(b"a\n" + b"x" * 10_000)
    with pytest.raises(InputError, match="code: over 100 bytes without a line feed"):
        list(decode_lines(stream, "code"))
    assert stream.tell() < 200
