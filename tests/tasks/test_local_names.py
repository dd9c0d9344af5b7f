"""The variable-misuse task, and rows with their local names replaced."""

import pytest

from peft_struct import InputError, build_graph
from peft_struct.analysis import parse
from peft_struct.tasks import Example, Task, get_task, load_task, read_inputs
from peft_struct.tasks.local_names import rename_variables
from peft_struct.tasks.readers.misuse import misuse

FUNCTIONS = {
    "python": "def f(a):\n    b = g(a, a=1)\n    return o.b + b",
    "java": "int f(int a) { int b = g(a); return o.b + b; }",
    "c": "int f(int a) { int b = g(a); return o.b + b; }",
    "c_sharp": "int f(int a) { int b = g(a); return o.b + b; }",
    "go": "func f(a int) int { b := g(a); return o.b + b }",
    "javascript": "function f(a) { let b = g(a); return o.b + b; }",
    "php": "function f($a) { $b = g($a); return $this->b + $b; }",
    "ruby": "def f(a)\n  b = g(a)\n  o.b + b\nend",
    "typescript": "function f(a: T) { let b = g<T>(a); return o.b + b; }",
    "cpp": "int A::f(int a) { T b(a); return this->b + b; }",
    "rust": "fn f(a: T) -> T { let b = g(a); o::b + b }",
}


def tokens(code, language):
    tree = parse(code, language)
    return [tree.text(leaf) for leaf in tree.leaves]


def renamed(code, language):
    return rename_variables(Task("t", "classification", language, None, (), 9, 0), Example(code, 0)).source


@pytest.mark.parametrize("language", FUNCTIONS)
def test_the_only_possible_swap_is_made(language):
    before, _, after = FUNCTIONS[language].rpartition("b")
    assert misuse(FUNCTIONS[language], language) == f"{before}a{after}"


@pytest.mark.parametrize(
    "code",
    [
        "int f(int a) { return a; }",
        "int f(int a) { { int b = 1; } return a; }",
        "int f(int a) { g(a); int b = 1; }",
        "int f(int a, int b) { a += 1; }",
        "int f(int a, int b) { return a +; }",
    ],
)
def test_no_swap_without_another_variable_in_reach(code):
    assert misuse(code, "java") is None


@pytest.mark.parametrize(
    ("language", "code", "expected"),
    [
        (
            "rust",
            'fn f(a: T, b: T) { print!("{a:?} a"); S { b } }',
            'fn f(v0: T, b: T) { print!("{v0:?} a"); S { b } }',
        ),
        ("rust", 'fn f(a: T) { print!("{a} {{a}}", a = a) }', 'fn f(v0: T) { print!("{a} {{a}}", a = v0) }'),
        (
            "typescript",
            "constructor(private a, b): b is T { let c: typeof b }",
            "constructor(private a, v0): v0 is T { let v1: typeof v0 }",
        ),
        (
            "javascript",
            "function f(A, b) { return <b.C><A/></b.C> }",
            "function f(A, v0) { return <v0.C><A/></v0.C> }",
        ),
        (
            "cpp",
            "A(int a) : a(a) { g([a] { return sizeof a; }); }",
            "A(int v0) : a(v0) { g([v0] { return sizeof v0; }); }",
        ),
    ],
)
def test_a_name_is_replaced_wherever_it_is_written_or_nowhere(language, code, expected):
    assert renamed(code, language) == expected


def test_self_is_never_swapped():
    assert misuse("def f(self, a):\n    return self.g(a)", "python") is None


def test_predict_reads_functions_as_training_did(tmp_path):
    (tmp_path / "m.py").write_text('class A:\n    def f(a):\n        """Doc."""\n        return a  # it\n')
    [found] = read_inputs(tmp_path / "m.py", get_task("varmisuse"))
    assert found.source == "def f(a):\n    return a"


def test_a_folder_gives_pairs_that_stay_in_one_split(tmp_path):
    for file in range(6):
        functions = [f"func f{file}_{n}(a, b int) int {{ // sum\n\treturn a + b*{n}\n}}\n" for n in range(3)]
        (tmp_path / f"m{file}.go").write_text("package m\n" + "".join(functions * 2))
    data = load_task("VarMisuse", tmp_path)
    assert (data.task.source_language, data.task.labels) == ("go", ("correct", "misused"))
    assert "synthetic" in data.notes[0]
    splits = [data.train, data.validation, data.test]
    sample = load_task("varmisuse", tmp_path, limit=7, max_chars=200).train
    assert sum(map(len, splits)) == 2 * 6 * 3
    assert sum(len({row.source[:7] for row in rows}) for rows in splits) == 6
    assert len(sample) == 6
    for rows in [*splits, sample]:
        for right, wrong in zip(rows[::2], rows[1::2], strict=True):
            assert (right.target, wrong.target) == (0, 1)
            pairs = zip(tokens(right.source, "go"), tokens(wrong.source, "go"), strict=True)
            assert [{one, other} for one, other in pairs if one != other] == [{"a", "b"}]
    with pytest.raises(InputError, match="only a folder"):
        load_task("varmisuse", tmp_path / "m0.go")


def test_the_standard_library_is_the_default(monkeypatch):
    monkeypatch.setattr("sys.stdlib_module_names", {"heapq", "bisect", "shlex", "textwrap", "glob"})
    data = load_task("varmisuse")
    assert len(data.train) > 20
    for row in data.train:
        compile(row.source, "row", "exec")


@pytest.mark.parametrize("language", FUNCTIONS)
def test_renaming_changes_the_locals_and_keeps_the_flow(language):
    code = FUNCTIONS[language]
    new = renamed(code, language)
    changes = [
        pair for pair in zip(tokens(code, language), tokens(new, language), strict=True) if len({*pair}) > 1
    ]
    assert [(old.lstrip("$"), name.lstrip("$")) for old, name in changes] == [("a", "v0"), ("b", "v1")] * 2
    assert build_graph(new, language).edges["data_flow"] == build_graph(code, language).edges["data_flow"]


@pytest.mark.parametrize(
    ("language", "code", "expected"),
    [
        (
            "python",
            "def f(self, a):\n    import re\n    return re, a, v0",
            "def f(self, v1):\n    import re\n    return re, v1, v0",
        ),
        ("python", "def f(a):\n    class C:\n        b = a", "def f(v0):\n    class v1:\n        b = v0"),
        ("javascript", "function f(a, b) { return {a, c: b}; }", "function f(a, v0) { return {a, c: v0}; }"),
        (
            "java",
            "class A { int z; int f(int é) { return z + é; } }",
            "class A { int z; int f(int v0) { return z + v0; } }",
        ),
    ],
)
def test_names_that_mean_more_are_kept(language, code, expected):
    assert renamed(code, language) == expected


def test_a_target_follows_its_source_only_if_it_is_code():
    source = "int f(int b, int a) { return a; }"
    row = rename_variables(
        get_task("translate:java-cs"), Example(source, "int F(int a, int c) { return a; }")
    )
    assert row == Example("int f(int v0, int v1) { return v1; }", "int F(int v1, int c) { return v1; }")
    assert rename_variables(get_task("summarize:java"), Example(source, "Returns a.")).target == "Returns a."
    prose = Example("return a", source)
    assert rename_variables(get_task("concode"), prose) == prose
