"""`predict --format diff`, with a model whose answers are given."""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest

from peft_struct import InputError, Prediction, predict, predict_patch
from peft_struct.analysis import LANGUAGES, parse
from peft_struct.data.functions import find_functions
from peft_struct.inference.patches import file_patches
from peft_struct.tasks import get_task, load_task, read_inputs
from peft_struct.tasks.kinds.base import Output

# Each has functions without documentation, then one that has it.
SOURCES = {
    "python": (
        "a.py",
        "class A:\n\t@cache\n\tasync def one(self,\n\t\t\tx):  # note\n\t\t# first\n\t\treturn x\n\n"
        '\tdef two(self): return 2\n\ndef known():\n\t"""Known."""',
    ),
    "java": (
        "A.java",
        "class A {\n  @Override\n  int one(int x) { return x; }\n  int n; A() { }\n"
        "  /** {@inheritDoc} */\n  void known() { }\n}",
    ),
    "c": ("a.c", "static int *\none(int x)\n{\n  return 0;\n}\n\n/* Known. */\nvoid known(void) { }"),
    "c_sharp": (
        "A.cs",
        "class A\n{\n    [Pure]\n    int one() => 1;\n\n    /// <inheritdoc/>\n    void known() { }\n}",
    ),
    "go": (
        "a.go",
        "package a\n\n//go:noinline\nfunc (a A) one() int {\n\treturn 1\n}\n\n"
        "// known is known.\nfunc known() {}",
    ),
    "javascript": (
        "a.js",
        "export const one = (x) => x;\n// TODO: more\nexport default function two() {}\n"
        "class A { three() {} }\n/** @param {number} x */\nfunction known(x) {}",
    ),
    "php": (
        "a.php",
        "<?php function one() { }\nclass A {\n  #[Pure]\n  function two() { }\n"
        "  /** Known. */\n  function known() { }\n}",
    ),
    "ruby": (
        "a.rb",
        "def one\n  1\nend\nclass A\n  private def two; 0 end\n\n  # Known.\n  def known; 0 end\nend",
    ),
    "typescript": (
        "a.ts",
        "export function one(x: A): A;\nexport function one(x: any) { return x }\n"
        "class B {\n  @cached()\n  two(): void {}\n  three = () => 3;\n"
        "  /** Known. */\n  @cached()\n  known(): void {}\n}",
    ),
    "cpp": (
        "a.cpp",
        "template <class T>\nT one(T x) { return x; }\nstruct A {\n  A() : n(0) {}\n"
        "  friend void two(A) {}\n};\n/// Known.\nvoid known() {}",
    ),
    "rust": (
        "a.rs",
        "//! The module.\n#[inline]\n#[must_use] pub fn one() -> u8 { 1 }\nimpl A { fn two() {} }\n"
        "/// Known.\n#[inline]\nfn known() {}",
    ),
}
HOSTILE = 'coding: x */ /* """" \'\'\' \\u002a/ \\N{x} ?> <b> & @deprecated ??/\r\n=end\u2028\x00\x1b é \\'
TEXTS = ["Returns the value.", "```` ~~~ " + HOSTILE, 'Ends with "', "Long " * 40 + 'end."']


def git(*arguments, given=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], input=given, check=True, capture_output=True).stdout


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git("init", "-q")


def apply(path, task, answer, **facts):
    """Patch the file as if a model had given `answer(source)`, and return the notes."""
    notes, inputs = [], read_inputs(path, task)
    predictions = [
        Prediction(
            each.name,
            each.source,
            None,
            answer(each.source),
            **{"cut": False} | facts,
            path=str(path),
            function=each.function.name,
        )
        for each in inputs
    ]
    if patch := b"".join(file_patches(predictions, task, Path(path), notes.append)):
        git("apply", given=patch)
    return notes


def tokens(code, language):
    tree = parse(code, language)
    assert not tree.partial
    return [(tree.kinds[node], tree.parents[node]) for node in range(len(tree))], list(
        map(tree.text, tree.leaves)
    )


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("text", TEXTS)
def test_any_text_becomes_documentation_and_the_code_stays(language, text):
    name, code = SOURCES[language]
    Path(name).write_text(code)
    assert apply(name, get_task(f"summarize:{language}"), lambda _: text) == []
    patched = Path(name).read_text()
    before, after = (list(find_functions(each, language)) for each in (code, patched))
    assert [each.is_documented for each in before] == [each.name == "known" for each in before]
    assert before[0].name == "one" and before[-1].name == "known"
    assert all(each.is_documented for each in after)
    assert (after[-1].code, after[-1].documentation) == (before[-1].code, before[-1].documentation)
    if text is TEXTS[0]:
        assert all(text in each.documentation for each in after[:-1])
    if language != "python":
        assert tokens(patched, language) == tokens(code, language)
        assert not any(
            mark in patched for mark in (" @deprecated",) if language not in ("go", "ruby", "c_sharp", "rust")
        )
        assert language != "rust" or not ("```" in patched or "~~~" in patched)
        assert language != "java" or "\\" not in patched
        return
    tree = ast.parse(patched)
    for function in tree.body[0].body:
        assert ast.get_docstring(function).split() == text.replace("\0", " ").replace("\x1b", " ").split()
        del function.body[0]
    assert ast.dump(tree) == ast.dump(ast.parse(code))


@pytest.mark.parametrize(
    ("language", "name", "before", "after"),
    [
        (
            "python",
            "a b.py",
            b"\xef\xbb\xbfdef f():\r\n\tpass",
            b'\xef\xbb\xbfdef f():\r\n\t"""\xc3\x89t\xc3\xa9 \xe2\x82\xac."""\r\n\tpass',
        ),
        (
            "python",
            'é".py',
            b"# coding: latin-1\ndef f():\n  pass\n",
            b'# coding: latin-1\ndef f():\n  """\xc9t\xe9 \\u20ac."""\n  pass\n',
        ),
        ("python", "cr.py", b"def f():\r  pass\r", 'def f():\r  """Été €."""\r  pass\r'.encode()),
        (
            "go",
            "a.go",
            b"package a\n//go:noinline\r\nfunc f() {}\r\n",
            "package a\n// Été €.\r\n//go:noinline\r\nfunc f() {}\r\n".encode(),
        ),
        (
            "java",
            "A.java",
            b"class A {\r\n\tvoid f() {}\r\n}",
            "class A {\r\n\t/** Été €. */\r\n\tvoid f() {}\r\n}".encode(),
        ),
        (
            "c_sharp",
            "A.cs",
            b"class A {\n  void F() {}\n}\n",
            "class A {\n  /// <summary>\n  /// Été €.\n  /// </summary>\n  void F() {}\n}\n".encode(),
        ),
    ],
)
def test_the_files_encoding_indentation_and_line_ends_stay(language, name, before, after):
    path = Path("src", name)
    path.parent.mkdir()
    path.write_bytes(before)
    assert apply(path.resolve(), get_task(f"summarize:{language}"), lambda _: "Été €.") == []
    assert path.read_bytes() == after


def test_what_would_change_the_code_is_left_out_and_the_rest_applied():
    code = "def a; 0 end\nputs def b; 0 end, 1\ndef c; 0 end\n"
    Path("a.rb").write_text(code)
    [note] = apply("a.rb", get_task("summarize:ruby"), lambda _: "Text.")
    assert "a.rb:2" in note
    assert Path("a.rb").read_text() == "# Text.\n" + code.replace("def c", "# Text.\ndef c")


METHOD = (
    'class A:\r\n    def f(self):\r\n        x = """\r\nleft\r\n"""\r\n'
    "        return x  # end\r\n\r\n    y = 1\r\n"
)


@pytest.mark.parametrize(
    ("old", "new", "written"),
    [
        ("def f(self):", "def g(self):", None),
        ("return x", "return x + 1", None),
        ("    return x", "    x += 1\n\n    return x", "    x += 1\r\n\r\n        return x"),
        ("def f(self):\n", "def f(self):\n    pass\n", "def f(self):\r\n        pass\r\n"),
        ("  # end", "  # end\n    return 2", "  # end\r\n        return 2"),
        ("\n    return x  # end", "", ""),
    ],
)
def test_an_edit_replaces_only_its_lines(old, new, written):
    Path("a.py").write_bytes(METHOD.encode())
    assert apply("a.py", get_task("edits"), lambda source: source.replace(old, new)) == []
    stored = old.replace("\n    ", "\n        ").replace("\n", "\r\n")
    assert Path("a.py").read_bytes().decode() == METHOD.replace(stored, new if written is None else written)


@pytest.mark.parametrize(
    ("answer", "facts", "cause"),
    [
        ("def f(:", {}, "not one whole function"),
        ("def f():\n    return 2\nimport os", {}, "not one whole function"),
        ("", {}, "not one whole function"),
        ("def f():\n    return 2", {"cut": True}, "only the start"),
        ("def f():\n    return 2", {"unfinished": True}, "unfinished"),
    ],
)
def test_an_edit_that_is_not_whole_is_left_out(answer, facts, cause):
    Path("a.py").write_text("def f():\n    return 1\n")
    [note] = apply("a.py", get_task("edits"), lambda _: answer, **facts)
    assert cause in note
    assert Path("a.py").read_text() == "def f():\n    return 1\n"


def test_an_edit_within_a_string_at_another_margin_is_left_out():
    Path("a.py").write_bytes(METHOD.encode())
    [note] = apply("a.py", get_task("edits"), lambda source: source.replace("left", "other"))
    assert "changes a string" in note
    assert Path("a.py").read_bytes() == METHOD.encode()


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("java", "class A {\n/** Doc. */\n\n// TODO\nint f() { }\nint g() { } }"),
        ("java", "class A { /** Doc. */ int f() { }\n/** Of n. */ int n;\nint g() { } }"),
        ("c_sharp", "class A {\n/// Doc.\n#pragma warning disable\nint f() { }\nint g() { } }"),
        ("typescript", "/** Doc. */\n\nexport function f() { }\nfunction g() { }"),
        ("ruby", "# Doc.\nsig { void }\ndef f; 1 end\nsig { void }\ndef g; 1 end"),
    ],
)
def test_documentation_at_a_distance_is_not_displaced(language, code):
    assert [each.is_documented for each in find_functions(code, language)] == [True, False]


def test_a_file_that_changed_meanwhile_is_left_alone():
    Path("a.py").write_text("def f():\n    return 1\n")
    [note] = apply(
        "a.py",
        get_task("edits"),
        lambda source: (Path("a.py").write_text("def f():\n    return 3\n"), source)[1],
    )
    assert "has changed" in note


def history(versions):
    for files in versions:
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(text.encode())
        git("add", "-A")
        git("commit", "-qm", "Change")


def answering(monkeypatch, answer):
    monkeypatch.setattr("peft_struct.backbones.codec.Codec.decode", lambda self, ids: answer)
    monkeypatch.setattr("peft_struct.tasks.kinds.generation.Output", lambda text, unfinished: Output(text))


def test_the_commands_document_a_repository(cli, tiny, monkeypatch):
    history(
        [
            {
                f"src/m{n}.py": f'def f{n}():\n    """Return number {n} here."""\n    return {n}\n'
                for n in range(6)
            }
        ]
    )
    git("init", "-q", "src/inner")
    Path("src/inner/a.py").write_text("def i():\n    pass\n")
    Path("src/new.py").write_text('def g():\n    return 1\n\n\ndef h():\n    """Known."""\n')
    options = "--data", "src", "--max-steps", 1, "--method", "lora", "--beams", 1, "--target-length", 4
    cli("train", "--backbone", tiny("bart"), *options, "--out", "adapter")
    answering(monkeypatch, "Gives one.")
    _, line = cli("predict", "adapter", "src", "--undocumented").stdout.splitlines()
    assert json.loads(line).items() >= {"name": "src/new.py:1", "function": "g", "last_line": 2}.items()
    patch = cli("predict", "adapter", "src", "--undocumented", "--format", "diff").stdout_bytes
    assert patch == predict_patch("adapter", Path("src").resolve())
    git("apply", given=patch)
    assert Path("src/new.py").read_text().startswith('def g():\n    """Gives one."""\n    return 1\n')
    again = cli("predict", "adapter", "src", "--format", "diff")
    assert (again.stdout, again.stderr) == ("", "No function lacks documentation.\n")
    Path("rows.jsonl").write_text('{"source": "def f(): pass"}\n')
    assert "source file" in cli("predict", "adapter", "rows.jsonl", "--format", "diff", status=1).stderr
    with pytest.raises(InputError, match="--undocumented needs"):
        predict("adapter", "rows.jsonl", undocumented=True)


def test_the_commands_learn_and_apply_edits(cli, tiny, monkeypatch):
    history([{"a.py": f"def f():\n    return {n}\n"} for n in range(6)])
    options = "--task", "edits", "--max-steps", 1, "--method", "lora", "--beams", 1, "--target-length", 4
    assert (
        "5 changed functions"
        in cli("train", "--backbone", tiny("bart"), "--data", ".", *options, "--out", "out").stderr
    )
    answering(monkeypatch, "def f():\n    return 6")
    git("apply", given=cli("predict", "out", "a.py", "--format", "diff").stdout_bytes)
    assert Path("a.py").read_text() == "def f():\n    return 6\n"


def test_history_is_split_by_time_and_pairs_each_function_with_itself():
    def java(a=0, b=0, c=0, end="\n"):
        overloads = f"int f() {{ return {a}; }}{end}int f(int x) {{ return {b}; }}"
        return f"class A {{{end}{overloads}{end}}}{end}class B {{ int f() {{ return {c}; }} }}"

    history(
        [
            {"src/A.java": java(), "other/B.java": java(7)},
            {"src/A.java": java(1, 2, 3), "other/B.java": java(8)},
        ]
    )
    history([{"src/A.java": java(1, 2, 3, "\r\n").replace("{ ", "{  ")}])
    git("mv", "src/A.java", "src/C d.java")
    history([{"src/C d.java": java(1, 2, 4, "\r\n").replace("{ ", "{  ")}, {"src/C d.java": java(1, 5, 4)}])
    history([{"src/C d.java": java(1, 5, 3)}, {"src/C d.java": java(1, 5, 4)}])  # undone, and made again
    data = load_task("edits", "src")
    found = {
        split: [
            tuple(re.search(r"return (\d)", text)[1] for text in (row.source, row.target)) for row in rows
        ]
        for split, rows in data.splits.items()
    }
    assert found == {
        "train": [("0", "1"), ("0", "2"), ("0", "3"), ("3", "4")],
        "validation": [("2", "5")],
        "test": [("4", "3")],
    }
    assert (data.task.target_language, data.test[0].origin) == ("java", "C d.java:5")


@pytest.mark.parametrize(
    ("language", "name", "code"),
    [
        (
            "typescript",
            "a.tsx",
            "class A { @memo\n  f<T>(): T { return <b>{%d}</b>; } }\nclass B { f() { return %d; } }",
        ),
        (
            "cpp",
            "a.h",
            "template <class T>\nT A<T>::f() { return %d; }\nstruct B { int f() const { return %d; } };",
        ),
        (
            "rust",
            "a.rs",
            'impl A { #[inline]\n  fn f() { print!("{a} %d") } }\nimpl T for A { fn f() { %d } }',
        ),
    ],
)
def test_edits_are_mined_and_applied_to_functions_of_one_name(language, name, code):
    history([{name: code % (n, n + 5)} for n in range(4)])
    data = load_task("edits", ".")
    assert data.task.source_language == language
    assert [re.findall(r"\d", row.source + row.target) for row in data.test] == [["2", "3"], ["7", "8"]]
    assert apply(name, data.task, lambda source: source.replace("3", "4")) == []
    assert Path(name).read_text() == code % (4, 8)


def test_a_folder_without_history_is_refused(tmp_path_factory):
    history([{"a.py": "def f():\n    return 1\n"}])
    with pytest.raises(InputError, match=r"three commits.*shallow"):
        load_task("edits", ".")
    with pytest.raises(InputError, match="not a git repository"):
        load_task("edits", tmp_path_factory.mktemp("plain"))
