import json
import re

import pytest
import tree_sitter

from caps_pretrain import OBJECTIVES, annotate, annotate_all, remove_dependencies
from peft_struct.analysis import LANGUAGES, analyze, grammar_of, parse
from peft_struct.errors import InputError
from tests.caps.samples import SUMS, forms

FIGURE_2 = """void f(int i, int[] nums, Holder holder, List<Info> list) {
    if (i < nums.length) {
        Info info = holder.get();
        list.append(info);
    }
}"""
AWKWARD = [
    ("python", "x = 1; y = \\\n  x\nz = '''a\nb'''; w = '''c\nd'''\n"),
    ("python", "x = 1\r\nif x:\r\n    é = 'ü'  # note\r\n"),
    ("python", "\ufeffx = 1\ry = x"),
    ("python", "x = 1 # depends on [control=[], data=[]]\ns = ' # depends on  [control=[], data=[]]'\n"),
    ("java", "int f(int a) {a++;if (a > 0) return 1; /* two\nlines */ return a;}"),
    ("c", "#define TWICE(x) \\\n  (x + x)\nint f(int a) { a++; \\\n return a; }\n"),
    (
        "javascript",
        "const t = `${f(() => { a(); })}\nb`;\nconst e = <p>{xs.map(x => { g(x); })}\n text</p>;\n",
    ),
    ("php", "<?php if ($a) { ?>\n<b>text</b>\n<?php echo $a; } ?>\n<i>more</i>\n"),
    ("php", "<?php\n$a = <<<END\n  text $b\n  END;\necho $a;\n"),
    ("ruby", "a = <<~END\n  text #{b}\nEND\nputs a if a\nw = %w(x\ny)\n=begin\nnote\n=end\n"),
    ("rust", 'fn f(a: u8) {\n  print!("{a}\n{a}");\n  let s = r#"\n"#; /// b\n  m! { a;\n }\n}'),
    ("cpp", 'void f(int a) {\n  T b(a); auto s = R"x(\n)x";\n}'),
    ("typescript", "let a: `b\n${C}` = f<D>(1); g(<p>\n text</p>)\n"),
    ("go", "func f() { s := `a\nb`; g(s) }"),
]


def tokens(code, language):
    tree = parse(code, language)
    return tree.partial, [(tree.kinds[leaf], tree.text(leaf).rstrip()) for leaf in tree.leaves]


def assert_only_comments_were_added(code, language):
    target = annotate(code, language, "dependencies")
    assert remove_dependencies(target) == code
    if "depends on" not in code:
        assert tokens(target, language) == tokens(code, language)
        statements = len(analyze(parse(code, language)).statements)
        assert target.count("depends on") == statements
        assert annotate(code, language, "dependency-lists").count("control=[") == statements


def assert_every_character_has_a_type(code, language):
    def squeezed(text):
        return re.sub(r"(?:keyword|id|literal|op|punct|comment)?\[|\]|\s", "", text)

    plain = re.sub(r"\[|\]|\\\n", " ", code)
    target = annotate(code, language, "token-types")
    assert sorted(set(squeezed(target))) == sorted(set(squeezed(plain)))
    words = sum(map(len, re.findall(r"(?:^|(?<=\]\s))(keyword|id|literal|op|punct|comment)\[", target)))
    assert len(re.sub(r"[\[\]\s]", "", target)) - words == len(squeezed(plain))


def test_token_types_tell_a_keyword_from_the_same_word_in_a_string():
    assert annotate('for (T x : xs) s += "for"; // for\nreturn null;', "java", "token-types") == (
        'keyword[for] punct[(] id[T] id[x] punct[:] id[xs] punct[)] id[s] op[+=] literal["for"] punct[;] '
        "comment[// for]\nkeyword[return] literal[null] punct[;]"
    )


def test_token_types_follow_the_role_of_a_mark():
    target = annotate("List<A> a = b < c ? d : e;", "java", "token-types")
    assert "id[List] punct[<] id[A] punct[>]" in target
    assert "op[<] id[c] op[?] id[d] op[:]" in target
    assert annotate("$a . $b->c;", "php", "token-types") == "id[$a] op[.] id[$b] punct[->] id[c] punct[;]"


def test_code_in_a_string_has_its_own_tokens():
    assert annotate('f"a {b:.2f}"', "python", "token-types") == (
        'literal[f"a ] punct[{] id[b] literal[:.2f] punct[}] literal["]'
    )
    assert annotate('f"a {b}"', "python", "sememes") == "literal[string, var[b]]"


def test_sememes_of_the_papers_figure():
    assert annotate(FIGURE_2, "java", "sememes").split("\n")[1:4] == [
        "if[binary[var[i: int], op[<], FIELD[var[nums: int[]], length]], block[",
        "declare[type[Info], assign[var[info: Info], op[=], CALL[var[holder: Holder], get, args[]]]]",
        "CALL[var[list: List<Info>], append, args[var[info: Info]]]",
    ]


def test_dependencies_of_the_papers_figure():
    assert annotate(FIGURE_2, "java", "dependencies").split("\n")[1:4] == [
        "    if (i < nums.length) { // depends on [control=[], data=[i, nums]]",
        "        Info info = holder.get(); // depends on [control=['if'], data=[holder]]",
        "        list.append(info); // depends on [control=['if'], data=[list, info]]",
    ]


@pytest.mark.parametrize("frame", ["{0}", "{0};", "void f(String {1}) {{ {0}; }}"])
def test_abstraction_unifies_statements_that_differ_only_in_names(frame):
    one, other = frame.format("int len = str.length()", "str"), frame.format("int l = s.length()", "s")
    assert annotate(one, "java", "sememes") != annotate(other, "java", "sememes")
    abstract = annotate(one, "java", "sememes", abstract_names=True)
    assert abstract == annotate(other, "java", "sememes", abstract_names=True)
    assert "var[int]" in abstract
    assert ("var[String]" in abstract) == ("String" in frame)


@pytest.mark.parametrize("language", [name for name in LANGUAGES if name != "ruby"])
def test_a_field_differs_from_a_call(language):
    statement = {"php": "$y = $x->next{};", "python": "y = x.next{}"}.get(language, "y = x.next{};")
    field, call = (
        annotate(statement.format(end), language, "sememes", abstract_names=True) for end in ("", "()")
    )
    assert field == "assign[var[?], op[=], FIELD[var[?], next]]"
    assert call == "assign[var[?], op[=], CALL[var[?], next, args[]]]"


@pytest.mark.parametrize("language", LANGUAGES)
def test_all_targets_in_every_language(language):
    code, sigil = SUMS[language], "$" * (language == "php")
    targets = annotate_all(code, language)
    assert targets == {objective: annotate(code, language, objective) for objective in OBJECTIVES}

    assert set(re.findall(r"(\w+)\[", targets["token-types"])) == {
        "keyword",
        "id",
        "literal",
        "op",
        "punct",
        "comment",
    }
    assert f"id[{sigil}total] op[+=] id[{sigil}item]" in targets["token-types"]
    assert_every_character_has_a_type(code, language)

    assert targets["sememes"].startswith("function[")
    typed_use = annotate(
        code.replace("// so far", "# so far").replace("# so far", f"\n    show({sigil}total);"),
        language,
        "sememes",
    )
    assert re.search(
        rf"CALL\[show, args\[var\[{re.escape(sigil)}total: (int|i32|number|Integer)\]", typed_use
    )
    assert "CALL[log, args[literal[string]]]" in targets["sememes"]
    renamed = code.replace("total", "sum").replace("item", "each").replace("so far", "")
    assert annotate(renamed, language, "sememes", abstract_names=True) == annotate(
        code, language, "sememes", abstract_names=True
    )

    marker = "#" if language in ("python", "ruby") else "//"
    [line] = (line for line in targets["dependencies"].split("\n") if "+=" in line)
    assert line.endswith(f" {marker} depends on [control=['if'], data=[{sigil}total, {sigil}item]]")
    assert_only_comments_were_added(code, language)


def test_dependencies_are_true_ones():
    code = "def f(a, o):\n    if a:\n        return 0\n    b = [x for x in o.a]\n    b = 1\n"
    assert annotate(code, "python", "dependencies").split("\n")[3:5] == [
        "    b = [x for x in o.a] # depends on [control=['if'], data=[o]]",
        "    b = 1 # depends on [control=['if'], data=[]]",
    ]


def test_dependency_lists_hold_no_code_and_no_comment_of_the_codes_own():
    code = "a = 1; b = a; // depends on [control=[], data=[z]]\nif (b > 0) g(a);"
    assert annotate(code, "java", "dependency-lists").split("\n") == [
        "control=[], data=[]",
        "control=[], data=[a]",
        "control=[], data=[b]",
        "control=['if'], data=[a]",
    ]


def test_statements_that_share_a_line_are_each_followed_by_their_comment():
    assert annotate("a = 1; b = a;", "java", "dependencies") == (
        "a = 1; /* depends on [control=[], data=[]] */ b = a; // depends on [control=[], data=[a]]"
    )


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "match a:\n    case 1:\n        g()\n"),
        ("java", "switch (a) {\n  case 1:\n    g();\n}"),
        ("java", "run(a, new Task() {\n  void go() {\n    g();\n  }\n});"),
        ("c", "if (a) {\n} else {\n  g();\n}"),
        ("c_sharp", "if (a)\n{\n  g();\n}"),
        ("go", "switch a {\ncase 1:\n  g()\n}"),
        ("javascript", "class A extends a {\n  f() {\n    g();\n  }\n}"),
        ("php", "switch ($a):\n  case 1:\n    g();\nendswitch;"),
        ("ruby", "case @a\nwhen 1\n  g\nend"),
    ],
)
def test_a_comment_stands_on_its_own_statements_line(language, code):
    lines = annotate(code, language, "dependencies").split("\n")
    assert re.search(r" depends on \[control=\[\], data=\[[$@]?a\]\]$", lines[0])
    assert "depends on" not in lines[1]
    assert_only_comments_were_added(code, language)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_directives_comment_does_not_open_the_next_line(newline):
    target = annotate(f"#include <a.h>{newline}#define ID(x) x{newline}int n;", "c", "dependencies")
    body = "depends on [control=[], data=[]]"
    assert target.split(newline) == [
        f"#include <a.h> // {body}",
        f"#define ID(x) x /* {body} */",
        f"int n; // {body}",
    ]


def test_packages_field_names_and_bare_calls_are_not_data():
    go = "func f(v int) {\n  fmt.Println(T{k: v})\n}"
    assert "data=[v]]" in annotate(go, "go", "dependencies")
    assert "keyed_element[k, var[int]]" in annotate(go, "go", "sememes", abstract_names=True)
    assert "data=[v]]" in annotate("def f(v)\n  show v, total\nend", "ruby", "dependencies")


def test_typescripts_annotations_are_types():
    assert annotate("let a: B<C>[] = d", "typescript", "sememes", abstract_names=True) == (
        "declare[let, assign[var[B<C>[]], type[B<C>[]], op[=], var[?]]]"
    )


def test_an_operator_of_two_words_is_written_once():
    assert annotate("a is not b", "python", "sememes") == "binary[var[a], is not, var[b]]"


@pytest.mark.parametrize(("language", "code"), AWKWARD)
def test_comments_never_change_the_program(language, code):
    assert_only_comments_were_added(code, language)


@pytest.mark.parametrize("language", ["python", "java"])
def test_every_form_of_the_grammar(language):
    code = forms(language)
    tree = parse(code, language)
    grammar = tree_sitter.Language(grammar_of(language).load())
    kinds = {
        grammar.node_kind_for_id(number)
        for number in range(grammar.node_kind_count)
        if grammar.node_kind_is_named(number) and grammar.node_kind_is_visible(number)
    }
    not_nodes = {"comment", "line_comment", "block_comment", "line_continuation"}
    within_python_strings = {"escape_sequence", "escape_interpolation"} if language == "python" else set()
    assert not tree.partial
    assert kinds - set(tree.kinds) == kinds & not_nodes | within_python_strings

    assert_every_character_has_a_type(code, language)
    assert_only_comments_were_added(code, language)
    target = annotate(code, language, "sememes")
    names = [tree.text(leaf) for leaf in tree.leaves if tree.kinds[leaf] in grammar_of(language).identifiers]
    words = iter(re.findall(r"\w+", target))
    assert all(name in words for name in names)
    assert target.count("[") == target.count("]")


@pytest.mark.parametrize("language", ["python", "java", "go", "javascript", "php", "ruby"])
def test_real_functions(assets, language):
    for line in (assets / "data/summarize" / language / "valid.jsonl").read_text().split("\n")[:40]:
        code = json.loads(line)["code"]
        if not parse(code, language).partial:
            assert_only_comments_were_added(code, language)


@pytest.mark.parametrize(
    "code", ["", "# only a comment", "def f(:\n  x = (", "x = " + "(" * 3000 + "1" + ")" * 3000]
)
def test_empty_broken_and_deep_code(code):
    assert remove_dependencies(annotate_all(code, "python")["dependencies"]) == code


def test_a_broken_php_variable_does_not_break_the_comment():
    code = "function f($a) {\n  global $b;\n  $c = g( $b\n  return h( $c );\n}"
    assert remove_dependencies(annotate(code, "php", "dependencies")) == code


def test_an_unknown_objective_is_refused():
    with pytest.raises(InputError, match="choose from token-types, sememes, dependencies"):
        annotate("x", "python", "types")
