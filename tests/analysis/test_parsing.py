import gc
from pathlib import Path

import pytest

from peft_struct.analysis import LANGUAGES, language_of, parse, resolve_language
from peft_struct.errors import InputError

# A function as a data set holds it, and the kind of the root's one child.
BARE = [
    ("python", "def f(a):\n    return a\n", "function_definition"),
    ("python", "    def f(self, a):\n        return a\n", "function_definition"),
    ("python", "\t@property\n\tdef f(a):\n\t\treturn a", "decorated_definition"),
    ("python", "@property\n    def f(a):\n        return a", "decorated_definition"),
    ("java", "public int f(int a) { return a; }", "method_declaration"),
    ("java", "public Point(int a) { this.a = a; }", "constructor_declaration"),
    ("c", "static int f(int a) { return a; }", "function_definition"),
    ("c_sharp", "int F(int a) { return a; } // done", "method_declaration"),
    ("c_sharp", "public override int F(int a) => a;", "method_declaration"),
    ("c_sharp", "public Point(int a) : base(a) { }", "constructor_declaration"),
    ("go", "func (p *P) f(a int) int { return a }", "method_declaration"),
    ("javascript", "function f(a) { return a }", "function_declaration"),
    ("javascript", "function (a) { return a }", "expression_statement"),
    ("javascript", "f(a)\n{ return a }", "method_definition"),
    ("javascript", "static async f(a) { return a }", "method_definition"),
    ("javascript", "if (a) { f(a) }", "if_statement"),
    ("php", "function f($a) { return $a; }", "function_definition"),
    ("php", "private function f($a) { return '<?php ' . $a; }", "method_declaration"),
    ("typescript", "function f<T>(a: T): T { return <T>a }", "function_declaration"),
    ("typescript", "function F(a: T) { return <b>{a}</b> }", "function_declaration"),
    ("typescript", "private f(a: T): T { return a }", "method_definition"),
    ("typescript", "constructor(private a: T) { }", "method_definition"),
    ("typescript", "f = (a: T): T => { using b = a; return a && b!.c }", "expression_statement"),
    ("cpp", "int A::f(int a) const { T b(a); return b.*a; }", "function_definition"),
    ("cpp", "explicit A(int a) : a(a) { }", "function_definition"),
    ("cpp", "friend int f(A a) { return 1; }", "friend_declaration"),
    ("cpp", "template <class T> API T f(T a = {}) { return a; }", "template_declaration"),
    ("rust", 'pub fn f(&self, a: u8) { assert!(matches!(a, 1 | 2,), "{a:?}"); vec!(a; 2) }', "function_item"),
    ("ruby", "def f(a)\n      a\n    end", "method"),
]


@pytest.mark.parametrize(("language", "code", "kind"), BARE)
def test_bare_function_is_whole_and_has_no_wrapper(language, code, kind):
    tree = parse(code, language)
    assert not tree.partial
    assert [tree.kinds[child] for child in tree.children(0)] == [kind]
    tokens = "".join(tree.text(leaf) for leaf in tree.leaves)
    assert "".join(tokens.split()) == "".join(code.removesuffix("// done").split())


@pytest.mark.parametrize(
    ("language", "code", "kind"),
    [
        ("c_sharp", "using System;\nclass A { }", "using_directive"),
        ("c_sharp", "int x = 1; F(x);", "global_statement"),
        ("c_sharp", "// note\nif (a) { F(); }", "global_statement"),
        ("c_sharp", "while (a) { F(); }", "global_statement"),
        ("c_sharp", "return x => x;", "global_statement"),
        ("java", "package a;\nclass A { }", "package_declaration"),
        ("php", "<?php\nfunction f() { }", "php_tag"),
        ("php", "Dear <?= $name ?>,", "text"),
    ],
)
def test_whole_file_is_read_as_it_is(language, code, kind):
    tree = parse(code, language)
    assert not tree.partial
    assert tree.kinds[1] == kind


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("language", "name"), [("python", "ü"), ("php", "$ü"), ("c_sharp", "ü")])
def test_positions_are_in_the_callers_text(language, name, newline, mark):
    header = {"python": "def f():", "php": "public function f() {", "c_sharp": "public void F() {"}[language]
    lines = [header, f'  {name} = "☃";', "", f"  g({name});", "" if language == "python" else "}"]
    code = mark + newline.join(lines)
    tree = parse(code, language)
    found = [leaf for leaf in tree.leaves if tree.text(leaf) == name]
    assert not tree.partial
    assert tree.source == code.encode()
    assert [tree.lines[leaf] for leaf in found] == [2, 4]
    assert tree.starts[found[1]] == code.encode().rindex(name.encode())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_python_indentation_means_nothing_inside_brackets_or_before_a_comment(newline):
    lines = ["def f(a):", "    @d", "# one (", "    def g(b='#)'):", "        return (a +", "b)  # two"]
    tree = parse(newline.join(lines), "python")
    assert not tree.partial
    assert [tree.source[start:end] for start, end in tree.comments] == [b"# one (", b"# two"]
    assert [(tree.text(leaf), tree.lines[leaf]) for leaf in tree.leaves[-3:-1]] == [("+", 5), ("b", 6)]


def test_long_text_is_not_cut_inside_a_character():
    tree = parse("é漢𝒳 = 1\n" * 1000, "python")
    assert not tree.partial
    assert {tree.text(leaf) for leaf in tree.leaves} == {"é漢𝒳", "=", "1"}


def test_text_around_an_escape_stays_in_a_leaf():
    tree = parse(r'x = "a\nb"', "python")
    assert r"a\nb" in map(tree.text, tree.leaves)


def test_comments_are_listed_and_are_not_nodes():
    tree = parse("/// <summary/>\nint F() { /* a */ return 1; } // b", "c_sharp")
    assert [tree.source[start:end].strip() for start, end in tree.comments] == [
        b"/// <summary/>",
        b"/* a */",
        b"// b",
    ]
    assert [tree.text(leaf) for leaf in tree.leaves] == ["int", "F", "(", ")", "{", "return", "1", ";", "}"]


@pytest.mark.parametrize("code", ["public int F(int a) { return a;", "public void F() { } } class B {"])
def test_the_wrapper_does_not_mend_broken_code(code):
    tree = parse(code, "c_sharp")
    assert tree.partial
    assert max(tree.ends) == len(code)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("code", ["", " \n", "\ufeff"])
def test_empty_source_is_a_lone_root(language, code):
    tree = parse(code, language)
    assert (len(tree), tree.leaves, tree.partial) == (1, [], False)


def test_languages_as_people_write_them():
    assert {resolve_language(name) for name in ("C#", "csharp", " cs ", "c_sharp")} == {"c_sharp"}
    assert [resolve_language(name) for name in ("Py", "JS", "golang")] == ["python", "javascript", "go"]
    assert [resolve_language(name) for name in ("TSX", "C++", "rs")] == ["typescript", "cpp", "rust"]
    assert [language_of(path) for path in ("a/b.PY", Path("é x.h"), "a.txt", "py")] == [
        "python",
        "c",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("code", "language", "message"),
    [
        ("x", "cobol", "unknown language 'cobol'; choose from python, java"),
        (b"x", "python", "must be a string, not bytes"),
        ("x\n\udc80", "python", "line 2 holds a lone surrogate"),
    ],
)
def test_bad_input_is_named(code, language, message):
    with pytest.raises(InputError, match=message):
        parse(code, language)


@pytest.mark.parametrize("enabled", [False, True])
def test_the_collector_is_left_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(InputError):
            parse("x", "cobol")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
