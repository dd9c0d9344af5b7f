"""A neighbour's answer, adapted to another input."""

import random

import pytest

from peft_struct.retrieval.carrying import Text, carry


def carried(old, new, answer, language="java", target="c_sharp"):
    return carry(Text(old, language), Text(new, language), answer, target)


@pytest.mark.parametrize(
    ("old", "new", "answer", "wanted"),
    [
        (
            "int getSize() { return size; }",
            "int getDepth() { return depth; }",
            "int GetSize(){return _size;}",
            "int GetDepth(){return _depth;}",
        ),
        (  # a piece of a name, inside a longer one
            "void run(ListKeysRequest r) { send(r); }",
            "void run(DropOldTableRequest r) { send(r); }",
            "void Run(ListKeysRequest r){Go(ListKeysRequestMarshaller.Instance, LIST_KEYS);}",
            "void Run(DropOldTableRequest r){Go(DropOldTableRequestMarshaller.Instance, DROP_OLD_TABLE);}",
        ),
        (  # two names that change places
            "int f(int a, int b) { return a - b; }",
            "int f(int b, int a) { return b - a; }",
            "int F(int a, int b){return a - b;}",
            "int F(int b, int a){return b - a;}",
        ),
        (  # one old name that becomes two
            "void put(int key) { this.key = key; }",
            "void put(int k) { this.first = k; }",
            "void Put(int key){this.key = key;}",
            "void Put(int k){this.first = k;}",
        ),
        (
            "int f() { return a + 1; }",
            "int f() { log(); return a * g(2); }",
            "public virtual int F(){ return a + 1; }",
            "public virtual int F(){ log(); return a * g(2); }",
        ),
        (
            "int f() { é(); return größe; }",
            "int f() { return höhe; }",
            "int F(){ é(); return größe; }",
            "int F(){ return höhe; }",
        ),
    ],
)
def test_names_and_edits_are_carried_into_code(old, new, answer, wanted):
    assert carried(old, new, answer) == wanted


def test_a_local_variables_new_name_does_not_go_to_a_member():
    old, new = (
        f'int f(List {name}, int count) {{ "é".x(); return {name}.size() + count; }}' for name in "xx"
    )
    answer = 'int F(IList x, int count){ "é".X(); return x.Count + count; }'
    new = new.replace("count", "extra")
    assert carried(old, new, answer) == 'int F(IList x, int extra){ "é".X(); return x.Count + extra; }'
    assert "x.Extra" in carried(old, new, answer, language=None)


def test_python_keeps_its_layout():
    old, new = "def f(a):\n    return a\n", "def g(b):\n    check(b)\n    return b\n"
    answer = "def f(a: int):\n    return a\n"
    assert carried(old, new, answer, "python", "python") == "def g(b: int):\n    check(b)\n    return b\n"


def test_prose_gets_names_only_where_nothing_else_differs():
    old, answer = "def width(self): return self.width", "Width of the box."
    assert carried(old, old.replace("width", "depth"), answer, "python", None) == "Depth of the box."
    assert carried(old, "def depth(self): return self.depth * 2", answer, "python", None) == answer


def test_any_two_texts_can_be_carried_between():
    """An answer that equals its input must become the new input, and an unchanged input changes nothing."""
    chance, pieces = random.Random(0), [*"(){};=+._ \n", "a", "b ", "getX ", "GET_Y ", "__", "é", "1 ", "字"]
    for _ in range(1500):
        old, new, answer = ("".join(chance.choices(pieces, k=chance.randint(1, 12))) for _ in range(3))
        assert carried(old, old, answer) == answer
        assert isinstance(carried(old, new, answer), str)
        if old.strip():
            assert "".join(carried(old, new, old, None).split()) == "".join(new.split()), (old, new)


def test_prose_keeps_its_common_words():
    answer = "Return a norm of a vector that is in use."
    assert carried("def norm(a): a is b", "def size(x): x in b", answer, "python", None) == answer.replace(
        "norm", "size"
    )


def test_a_long_literal_is_not_searched_for_pieces_of_names():
    answer = f'string F(){{return "{"ab1" * 50_000}";}}'
    assert carried("String f(){return KEY;}", "String g(){return KEY;}", answer) == answer.replace("F", "G")
