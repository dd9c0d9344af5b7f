"""Each fixture is a source file that says, in a comment beside a line, what must hold there.

    @a            names this line `a`, for its paragraph or, failing another, for the whole file
    x <- a b      uses of `x` on this line are reached by the definitions on lines a and b, and no others
    x from y z    `x`, defined on this line, is computed from exactly `y` and `z`
    x is T        the last `x` on this line has type T
    by a b        the first statement on this line is governed by the constructs that begin on lines a and b

`.` is the line itself, `none` is the empty set or no type, and `;` separates expectations.
"""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from peft_struct.analysis import LANGUAGES, analyze, language_of, parse

FIXTURES = sorted((Path(__file__).parent / "fixtures").iterdir())


def expectations(tree):
    """Each (line, expectation), and a function from a line and the names it uses to their lines."""
    text = tree.source.decode()
    paragraphs, count = [0], 0
    for line in text.split("\n"):
        count += not line.strip()
        paragraphs.append(count)
    notes, places = [], defaultdict(list)
    for start, end in tree.comments:
        line = tree.source.count(b"\n", 0, start) + 1
        if not tree.source[tree.source.rfind(b"\n", 0, start) + 1 : start].strip():
            continue
        for note in map(str.strip, tree.source[start:end].decode().lstrip("#/").split(";")):
            if re.fullmatch(r"@\w+", note):
                places[note[1:]].append(line)
            else:
                notes.append((line, note))

    def place(line, name):
        if name == ".":
            return line
        (found,) = [other for other in places[name] if paragraphs[other] == paragraphs[line]] or places[name]
        return found

    return notes, lambda line, names: {place(line, name) for name in names.split() if name != "none"}


def failures(tree):
    analysis = analyze(tree)
    notes, lines_of = expectations(tree)
    assert notes

    def leaves(line, name):
        found = [leaf for leaf in tree.leaves if tree.lines[leaf] == line and tree.text(leaf) == name]
        assert found, f"line {line} has no {name}"
        return found

    def sources(edges, targets):
        return [source for source, target in edges if target in targets]

    for line, note in notes:
        if match := re.fullmatch(r"(\S+) <- (.+)", note):
            expected = lines_of(line, match[2])
            reaching = sources(analysis.data_flow, leaves(line, match[1]))
            assert {tree.text(leaf).lstrip("$") for leaf in reaching} <= {match[1].lstrip("$")}
            actual = {tree.lines[leaf] for leaf in reaching}
        elif match := re.fullmatch(r"(\S+) from (.+)", note):
            expected = set(match[2].split()) - {"none"}
            actual = set(map(tree.text, sources(analysis.computed_from, leaves(line, match[1]))))
        elif match := re.fullmatch(r"(\S+) is (.+)", note):
            expected, actual = match[2], analysis.types.get(leaves(line, match[1])[-1], "none")
        else:
            assert note.startswith("by "), f"line {line}: cannot read {note!r}"
            statement = next(node for node in analysis.statements if tree.lines[node] == line)
            expected = lines_of(line, note[3:])
            actual = {tree.lines[construct] for construct in sources(analysis.control, [statement])}
        if actual != expected:
            yield f"line {line}: {note}: expected {expected}, found {actual}"


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_fixture(path):
    tree = parse(path.read_text(encoding="utf-8"), language_of(path))
    assert tree.partial == path.stem.startswith("broken")
    assert list(failures(tree)) == []


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_fixture_saved_on_windows(path):
    text = "\ufeff" + path.read_text(encoding="utf-8").replace("\n", "\r\n")
    assert list(failures(parse(text, language_of(path)))) == []


def test_every_language_has_fixtures():
    assert {language_of(path) for path in FIXTURES} == set(LANGUAGES)


def test_a_wrong_expectation_of_each_kind_fails():
    code = "x = 1  # @a\nx = 2\ny = x  # x <- a; y from none; x is str; by a\n"
    assert len(list(failures(parse(code, "python")))) == 4
