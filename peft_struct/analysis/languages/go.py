"""Go: a name is in scope after its declaration, `:=` reuses those of its own block, and cases do not fall."""

import re
from collections.abc import Iterator, Mapping

import tree_sitter_go

from peft_struct.analysis.comments import DocForm
from peft_struct.analysis.forms import branches, loops, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.mends import go as mends
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Definer, Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Scope, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import written_in
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

GRAMMAR = Grammar(
    tree_sitter_go.language,
    extensions=(".go",),
    documentation=DocForm("", "// ", "", ((r"\+(?=build)", r"\\+"),)),
    aliases=("golang",),
    identifiers=frozenset(
        {"identifier", "type_identifier", "field_identifier", "package_identifier", "label_name"}
    ),
    # One error can hide the next.
    repairs=(mends.repairs, mends.repairs),
)


_NEVER_RETURN = re.compile(r"panic|os\.Exit|log\.(?:Fatal|Panic)(?:f|ln)?")
_CONVERSIONS = words(
    "bool byte complex64 complex128 float32 float64 int int8 int16 int32 int64 rune string "
    "uint uint8 uint16 uint32 uint64 uintptr"
)
_WRAPPING_A_NAME = words("pointer_type parenthesized_type qualified_type generic_type")
_KEYED_BY_VALUE = words("map_type array_type slice_type implicit_length_array_type")


def _type(w: Walker, node: int | None) -> Steps:
    """The only expressions in a type are the lengths of arrays."""
    for part in w.tree.parts(node):
        yield part if w.tree.fields[part] == "length" else _type(w, part)


def _type_declaration(w: Walker, node: int) -> Steps:
    for spec in w.tree.parts(node):
        if (name := w.tree.child(spec, "name")) is not None:
            w.shadow(name, w.tree.starts[name])
    return _type(w, node)


def _type_parameters(tree: SyntaxTree, function: int) -> Iterator[int]:
    """Its own, and those that its receiver names: `func (s *Set[K])`."""
    for declaration in tree.parts(tree.child(function, "type_parameters")):
        yield from tree.parts(declaration, "name")
    receiver = tree.child(function, "receiver")
    for node in tree.subtree(receiver) if receiver else ():
        if tree.kinds[node] == "type_elem":
            yield from tree.find_all(node, "type_identifier")


def _file(w: Walker, node: int) -> Steps:
    """A package's variables are known first, so that a type can hide one that is declared after it."""
    tree = w.tree
    for declaration in tree.find_all(node, "var_declaration", "const_declaration"):
        for spec in tree.parts(tree.find(declaration, "var_spec_list") or declaration):
            for leaf in tree.parts(spec, "name"):
                w.root.declare(tree.text(leaf))
    return w.sequence(node)


def _declarer(w: Walker, node: int) -> Definer:
    """What defines the left side of `node`, whose operator is `:=` or `=`."""
    if w.tree.find(node, ":=") is None:
        return Walker.assign

    def declare(w: Walker, leaf: int, value: Value) -> None:
        if w.tree.text(leaf) in w.scope.names:
            w.assign(leaf, value)
        else:
            w.declare(leaf, value, start=w.tree.ends[node])

    return declare


def _assignment(w: Walker, node: int) -> Steps:
    tree = w.tree
    left = tree.child(node, "left")
    if left is not None and tree.operator(node) not in ("=", ":="):
        yield variables.assignment(w, node)
        return
    # All the operands on both sides are evaluated before anything is stored.
    targets = tree.parts(left)
    yield [target for target in targets if w.variable_leaf(w.unwrap(target)) is None]
    value = yield from w.evaluate(tree.child(node, "right"))
    for target, item in _paired(targets, value):
        if w.variable_leaf(w.unwrap(target)) is not None:
            w.bind(target, item, _declarer(w, node))


def _paired(targets: list[int], value: Value) -> Iterator[tuple[int, Value]]:
    items = value.items or [value]
    if len(items) == len(targets):
        return zip(targets, items, strict=True)
    return ((target, value.element()) for target in targets)


def _specification(w: Walker, node: int) -> Steps:
    tree = w.tree
    yield _type(w, tree.child(node, "type"))
    value = yield from w.evaluate(tree.child(node, "value"))
    for leaf, item in _paired(tree.parts(node, "name"), value):
        item = item.typed(tree.spelling(tree.child(node, "type")))
        if w.scope is w.root:
            w.introduce(leaf, w.root.declare(tree.text(leaf)), item, hoisted=True)
        else:
            w.declare(leaf, item, start=tree.ends[node])


def _parameters(w: Walker, node: int) -> None:
    tree = w.tree
    for declaration in tree.parts(node):
        written = tree.spelling(tree.child(declaration, "type"))
        if tree.kinds[declaration] == "variadic_parameter_declaration":
            written = "[]" + written
        for leaf in tree.parts(declaration, "name"):
            variables.parameter(w, leaf, UNKNOWN.typed(written))


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    yield [_type(w, part) for part in tree.parts(node, "parameters", "result")]
    with w.function(node) as function:
        parent = tree.parents[node]
        function.deferred = (
            tree.fields[node] == "function" and tree.kinds[tree.parents[parent]] == "defer_statement"
        )
        for leaf in _type_parameters(tree, node):
            w.shadow(leaf)
        yield tree.find_all(node, "parameter_list", "ERROR")
        yield w.sequence(tree.child(node, "body"))


def _call(w: Walker, node: int) -> Steps:
    tree = w.tree
    yield variables.call(w, node)
    callee = tree.child(node, "function")
    if tree.kinds[tree.parents[node]] == "expression_statement" and callee is not None:
        short = tree.ends[callee] - tree.starts[callee] <= len("log.Fatalln")
        if short and _NEVER_RETURN.fullmatch(tree.text(callee)) and not _is_declared(w, tree.text(callee)):
            w.flow.throw()


def _is_declared(w: Walker, name: str) -> bool:
    scope: Scope | None = w.scope
    while scope and name not in scope.names:
        scope = scope.parent
    return scope is not None


def _underlying(w: Walker, written: int | None) -> int | None:
    """The type that a name stands for, through any others that the source declares."""
    tree, seen = w.tree, set()
    while tree.kind(written) in ("type_identifier", "generic_type") and written not in seen:
        seen.add(written)
        if not w.notes:
            specs = (spec for spec, kind in enumerate(tree.kinds) if kind in ("type_spec", "type_alias"))
            w.notes = {"": None} | {tree.spelling(tree.child(spec, "name")): spec for spec in specs}
        written = tree.child(w.notes.get(tree.spelling(tree.child(written, "type") or written)), "type")
    return written


def _composite(w: Walker, node: int) -> Steps:
    written = w.tree.child(node, "type")
    return _type(w, written), _literal(w, w.tree.child(node, "body"), written)


def _literal(w: Walker, node: int | None, written: int | None) -> Steps:
    """The elements of a composite literal. A key is a variable in a map or an array, and else a field."""
    tree = w.tree
    if tree.kind(written) == "pointer_type":
        written = next(iter(tree.parts(written)), None)
    written = _underlying(w, written)
    inner = tree.child(written, "element") or tree.child(written, "value")
    for element in tree.parts(node):
        for holder in tree.parts(element) if tree.kinds[element] == "keyed_element" else [element]:
            is_key = tree.fields[holder] == "key"
            for part in tree.parts(holder):
                if tree.kinds[part] == "literal_value":
                    yield _literal(w, part, tree.child(written, "key") if is_key else inner)
                elif not is_key or tree.kinds[part] != "identifier" or tree.kind(written) in _KEYED_BY_VALUE:
                    yield part


def _for(w: Walker, node: int) -> Steps:
    tree = w.tree
    header = next(iter(tree.parts(node, None)), None)
    body = tree.child(node, "body")
    if header is not None and tree.kinds[header] == "range_clause":
        items = yield from w.reading(tree.child(header, "right"))
        yield loops.each(
            w, node, variables.bind(w, tree.child(header, "left"), items, _declarer(w, header)), body
        )
    elif tree.kind(header) == "for_clause":
        yield loops.for_statement(w, node, header)
    else:
        yield loops.test_first(w, node, header, body)


def _if(w: Walker, node: int) -> Steps:
    return w.tree.child(node, "initializer"), branches.if_statement(w, node)


def _switch(w: Walker, node: int) -> Steps:
    """An expression switch, a type switch or a `select`."""
    tree = w.tree
    yield tree.child(node, "initializer")
    value = tree.child(node, "value")
    subject = yield from w.reading(value)
    for leaf in tree.parts(tree.child(node, "alias")):
        w.declare(leaf, subject, start=tree.ends[value or leaf], fresh=True)
    arms = []
    for case in tree.parts(node, None):
        body = tree.find(case, "statement_list")
        arms.append(
            Arm(
                case,
                body,
                tree.child(case, "value"),
                tree.child(case, "communication"),
                default=tree.kinds[case] == "default_case",
                falls=tree.find(body, "fallthrough_statement") is not None,
            )
        )
    waits = tree.kinds[node] == "select_statement"
    yield branches.switch(w, node, arms, breakable=True, exhaustive=waits, scoped=True)


def _made(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    callee = tree.child(node, "function")
    arguments = tree.parts(tree.child(node, "arguments"))
    if tree.kind(callee) != "identifier" or callee in meanings or not arguments:
        return None
    name = tree.spelling(callee)
    if name in ("make", "new"):
        # `new` also takes a value, which the grammar reads as a type if it can.
        leaf = arguments[0]
        while tree.kinds[leaf] in _WRAPPING_A_NAME and tree.parts(leaf):
            leaf = tree.parts(leaf)[0]
        is_type = tree.kinds[leaf].endswith(("_type", "_identifier")) and leaf not in meanings
        return "*" * (name == "new") + tree.spelling(arguments[0]) if is_type else None
    return name if name in _CONVERSIONS else None


def _address(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    operand = tree.child(node, "operand")
    if tree.operator(node) == "&" and tree.kind(operand) == "composite_literal":
        return "*" + tree.spelling(tree.child(operand, "type"))
    return None


def _converted(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    written = tree.child(node, "type")
    # The grammar cannot tell `List[T](x)` from `functions[i](x)`.
    return None if tree.kind(written) == "generic_type" else tree.spelling(written)


RULES = Rules(
    names=words("identifier true false nil iota"),
    other_names=words("name"),
    doubtful=lambda tree, leaf: (
        tree.fields[leaf] == "function" or tree.kinds[tree.parents[leaf]] == "selector_expression"
    ),
    blank="_",
    static_types=True,
    containers=words("source_file block statement_list labeled_statement"),
    logic=words("binary_expression unary_expression"),
    parentheses=words("parenthesized_expression expression_list"),
    tuples=words("expression_list"),
    handlers=by_kind(
        {
            "package_clause import_declaration": variables.ignore,
            "source_file": _file,
            "type_declaration": _type_declaration,
            "function_type struct_type interface_type": _type,
            "true false nil iota": variables.if_declared,
            "type_identifier package_identifier": variables.if_declared,
            "qualified_type": lambda w, node: w.tree.parts(node, "package"),
            "var_spec const_spec": _specification,
            "short_var_declaration assignment_statement receive_statement": _assignment,
            "inc_statement dec_statement": variables.update,
            "call_expression": _call,
            "composite_literal": _composite,
            "function_declaration method_declaration func_literal": _function,
            "parameter_list": _parameters,
            "block": loops.block,
            "if_statement": loops.in_scope(_if),
            "binary_expression": branches.binary,
            "expression_switch_statement type_switch_statement select_statement": loops.in_scope(_switch),
            "for_statement": loops.in_scope(_for),
            "labeled_statement": loops.labelled,
            "goto_statement": loops.goto,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
        }
    ),
    targets={"expression_list": variables.unpack},
    literals=by_kind(
        {
            "int_literal": "int",
            "float_literal": "float64",
            "imaginary_literal": "complex128",
            "rune_literal": "rune",
            "interpreted_string_literal raw_string_literal": "string",
            "true false": "bool",
            "composite_literal type_assertion_expression": written_in("type"),
            "type_conversion_expression": _converted,
            "unary_expression": _address,
            "call_expression": _made,
        }
    ),
)

OUTLINE = Outline(
    words("function_declaration method_declaration"),
    unnamed=words("func_literal"),
    receivers=("receiver",),
    directives=("go:", "nolint"),
)
NAMING = Naming()
VOCABULARY = Vocabulary(
    keywords=words(
        """break case chan const continue default defer else fallthrough false for func go goto if import
        interface map package range return select struct switch true type var"""
    ),
    literals=grouped(
        {
            "int": "int_literal iota",
            "float": "float_literal",
            "number": "imaginary_literal",
            "char": "rune_literal",
            "string": "interpreted_string_literal",
        }
    ),
    literal_text=words("interpreted_string_literal_content raw_string_literal_content"),
    operations=words("slice_expression"),
    names=words("blank_identifier"),
    units=grouped(
        {
            "lambda": "func_literal",
            "declare": "var_declaration",
            "assign": "assignment_statement short_var_declaration var_spec",
            "FIELD": "selector_expression",
            "index": "index_expression",
            "update": "inc_statement dec_statement",
            "case": "expression_case",
        }
    ),
    wrappers=words("literal_element"),
    groups=words("statement_list"),
    clauses=words("expression_case type_case communication_case default_case"),
    implied=words("func"),
)
