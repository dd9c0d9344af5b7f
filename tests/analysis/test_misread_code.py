"""Valid code that a grammar rejects or misreads is either read right, or flagged partial."""

from pathlib import Path

import pytest

from peft_struct.analysis import has_errors, language_of, parse
from peft_struct.graph import build_graph
from tests.analysis.test_fixtures import failures

RECENT = [
    Path(__file__).parent / "fixtures" / name
    for name in ("Recent.cs", "Recent.java", "recent.go", "recent.php", "recent.rb")
]
UNREAD = {
    "an operator after a local that the parser did not know": ("ruby", "for s in k do s /k\nk/m end"),
    "an operator after what was no local": ("ruby", "k.each { |s| s }\ns /k\nk/ 2"),
    "a leading `or` after a comment": ("ruby", "a # first\n  or b"),
    "a heredoc in a heredoc": ("ruby", "puts <<A\n#{<<A}\ninner\nA\nA\n"),
    "a class constant named by an expression": ("php", "echo A::{$a . $b};"),
    "one name in two Unicode forms": ("python", "fi = 0\n\ufb01 = 1\nprint(fi)"),
    "one name with and without @": ("c_sharp", "int a = 0; @a = 1; F(a);"),
    "one name with and without r#": ("rust", "fn f(v: u8) { let r#v = 2; g(v); }"),
    "a variable template that hides a variable": ("cpp", "int x; template <class x> int v = x(1);"),
    "code after an escaped line break": ("java", "int a = 0; // \\u000a a = 1;\nf(a);"),
    "an #else within a statement": ("c_sharp", "var n =\n#if A\na\n#else\nb\n#endif\n;"),
    "an #endif within a statement": ("c_sharp", "void F() {\n#if A\nif (a)\n#endif\nG();\n}"),
}


@pytest.mark.parametrize(("language", "code"), UNREAD.values(), ids=UNREAD)
def test_the_graph_is_partial(language, code):
    assert not has_errors(code, language)
    assert build_graph(code, language).partial


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("java", "Box(int n) { check(n); super(n); }"),
        ("php", "public function f($n) { (void) check($n); }"),
        ("php", "<p><?= $n = 1, $n ?></p>"),
        ("ruby", "n = 1\nputs n /2 + n /3"),
        ("c_sharp", "class A { int P => field; int Q { set { field = 1; } } int field; }"),
    ],
)
def test_snippets_that_need_mending_are_whole(language, code):
    graph = build_graph(code, language)
    names = {graph.tree.text(use).lstrip("$") for _, use in graph.edges["data_flow"]}
    assert (graph.partial, names) == (False, {"field" if language == "c_sharp" else "n"})


@pytest.mark.parametrize("path", RECENT, ids=lambda path: path.name)
def test_mended_code_keeps_its_tokens_and_is_not_flagged(path):
    graph = build_graph(path.read_text(encoding="utf-8"), language_of(path))
    tree = graph.tree
    spans = sorted([*tree.comments, *((tree.starts[leaf], tree.ends[leaf]) for leaf in tree.leaves)])
    assert not graph.partial
    assert b"".join(b"".join(tree.source[start:end] for start, end in spans).split()) == b"".join(
        tree.source.split()
    )


# In the notation of the fixtures. Those must also survive renaming, and be of some length.
ANNOTATED = {
    "python": """def defaults[T: int = str, *Ts = *tuple[int], U = T](x: T) -> U:  # @p; T <- p; U <- p
    lazy import json  # @i
    merged = {**part for part in x}  # @m; part <- m; merged is dict
    return json, Ts  # json <- i; Ts <- p


def padded(a, width):  # @p
    return f"{a:=^{width}}"  # a <- p; width <- p
""",
    "c_sharp": """class Box {
    int Width {
        get => field; // field <- w
        set => field = value; // @w; field is int
    }
    int Height {
        get { return field; } // field <- h
        set { field = value; } // @h
    }
}""",
    "go": """func predeclaredNamesAreOnlyNames(n int, make func(int) int) { // @p
    true := make(n + 1) // @t; make <- p
    panic := func(int) {}
    panic(true) // true <- t
    use(n)      // n <- p
}""",
}


@pytest.mark.parametrize("language", ANNOTATED)
def test_annotated_snippets(language):
    tree = parse(ANNOTATED[language], language)
    assert (tree.partial, list(failures(tree))) == (False, [])
