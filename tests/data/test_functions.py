import pytest

from peft_struct import build_graph
from peft_struct.data.functions import find_functions, strip_documentation
from peft_struct.data.summaries import first_sentence, hide_summary

# In each: one documented function, then one without documentation.
FILES = {
    "python": '''class A:
    @staticmethod
    def add(a, b):
        """Adds é to
        b. Then more.
        """
        def inner(): "Nested, and part of add."
        return a + b  # the sum
    # A comment is not a docstring.
    def other(): return 1
''',
    "java": """abstract class A {
    /** No body, so no function. */
    abstract int none();
    /**
     * Adds é to {@code b}. Then more.
     * @param a a number
     */
    @Override
    int add(int a, int b) {
        return a + b; // the sum
    }
    int other() { return 1; }
}""",
    "c": """/* Copyright the authors of this file. */

/*! @brief Adds é to b.
 *  @param a a number */
static int *add(int a, int b) {
    return a + b; /* the sum */
}
int x; // a comment on another thing
int other(void) { return 1; }""",
    "c_sharp": """class A {
    /// <summary>
    /// Adds é to <paramref name="b"/>.
    /// </summary>
    /// <returns>A number</returns>
    [Pure]
    int Add(int a, int b) => a + b; // the sum
    int Other() { return 1; }
}""",
    "go": """package a
// Adds é
// to b.
func (r *R) add(a, b int) int {
\treturn a + b // the sum
}
// A comment set apart by a blank line.

func other() int { return 1 }""",
    "javascript": """(function () {
/** Adds é to b. */
// eslint-disable-next-line
const add = (a, b) => {
  return a + b; // the sum
};
class A { other() { return 1; } }
})();""",
    "typescript": """/** Adds é to b. */
export function add(a: number, b: number): number;
export function add(a: any, b: any) {
  return a + b; // the sum
}
abstract class A { abstract none(): void; other() { return 1; } }""",
    "cpp": """/// Adds é
/// to b.
template <typename T>
T A<T>::add(T a, T b) const {
    return a + b; // the sum
}
struct B { B() = default; int other() { return 1; } };""",
    "rust": """// A note, which is no documentation.
/// Adds é
/// to b.
#[inline]
pub fn add(a: u8, b: u8) -> String {
    format!("{a}{}", a + b) // the sum
}
mod inner {
    //! About the module.
    fn other() -> u8 { 1 }
}""",
    "php": """<?php
class A {
    /**
     * Adds é to b.
     *
     * @return int
     */
    public function add($a, $b) {
        return $a + $b; # the sum
    }
    function other() { return 1; }
}""",
    "ruby": """class A
  # Adds é to b.
  def self.add(a, b)
    a + b # the sum
  end
  def other
    1
  end
end""",
}


@pytest.mark.parametrize("language", FILES)
def test_functions_come_with_their_documentation(language):
    add, other = find_functions(FILES[language], language)
    assert (first_sentence(add.documentation), other.documentation) == ("Adds é to b.", "")
    assert "other" in FILES[language].lower().split("\n")[other.line - 1]
    code = strip_documentation(add.code, language)
    assert "a + b" in code.replace("$", "")
    assert not any(word in code for word in ("Adds", "sum", "Nested", "other"))
    assert not build_graph(code, language).partial
    assert strip_documentation(code, language) == code


@pytest.mark.parametrize(
    ("language", "code", "stripped"),
    [
        ("python", 'def f():\n    # note\n    r"""Doc."""\n', "def f():\n    pass"),
        ("python", 'def f(): "Doc."; return "# kept"', 'def f(): pass; return "# kept"'),
        ("python", 'def f(\n        a,\n    ):\n        "Doc."\n        a()', "def f(\n    a,\n):\n    a()"),
        ("python", '    def f():\n        "Doc."\n        a()', "def f():\n    a()"),
        ("python", 'def f():\n    """Doc."""\n    print "two"', 'def f():\n    print "two"'),
        ("java", 'int/**/f() {\n        return "//";\n    }', 'int f() {\n    return "//";\n}'),
    ],
)
def test_stripping_leaves_code_that_means_the_same(language, code, stripped):
    assert strip_documentation(code, language) == stripped


@pytest.mark.parametrize(
    ("documentation", "summary"),
    [
        ("Parse a name, e.g. os.path. More.", "Parse a name, e.g. os.path."),
        ("Parse a name\n:param name: text", "Parse a name"),
        ("TODO: write this one day", None),
        ("返回两个数的和。其余", "返回两个数的和。"),
        ("Constructor.", None),
        ("int old = compute(a, b);", None),
    ],
)
def test_the_summary_is_a_describing_first_sentence(documentation, summary):
    assert first_sentence(documentation) == summary


def test_a_summary_repeated_in_the_code_is_hidden():
    code = 'log("Start the user\'s server"); restartTheServer()'
    assert hide_summary(code, "start the user s server .") == 'log("_"); restartTheServer()'
    assert hide_summary(code, "Start the server") == code
