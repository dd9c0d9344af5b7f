"""Java: block scopes, fields that are variables to their class, and patterns scoped by flow."""

import re
from bisect import bisect_right
from collections.abc import Mapping

import tree_sitter_java

from peft_struct.analysis.comments import MARKUP, block_comment
from peft_struct.analysis.forms import assertions, branches, exceptions, loops, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import BARE, IN_CLASS, Grammar
from peft_struct.analysis.languages.java_inheritance import declare_inherited_fields
from peft_struct.analysis.languages.java_patterns import is_exhaustive, matched_regions
from peft_struct.analysis.mends import java as mends
from peft_struct.analysis.naming import Naming, has_static_modifier
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Definer, Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Role, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import by_suffix, written_in
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

GRAMMAR = Grammar(
    tree_sitter_java.language,
    extensions=(".java",),
    # The compiler reads `\u` escapes and `@deprecated` in comments too.
    documentation=block_comment(*MARKUP, (r"\*/", "*&#47;"), ("@", "&#64;"), (r"\\", "&#92;")),
    needs_lines=False,
    identifiers=frozenset({"identifier", "type_identifier"}),
    wrappers=lambda source: (BARE, IN_CLASS),
    repairs=(mends.repairs,),
)


_ESCAPED_LINE_END = re.compile(rb"(?<!\\)\\u+000[aAdD]")
_FIELDS = words("field_declaration constant_declaration")


def _program(w: Walker, node: int) -> Steps:
    """The compiler ends a `//` comment at an escaped line break, and the grammar does not."""
    source = w.tree.source
    if b"\\u" in source:
        comments = (span for span in w.tree.comments if source.startswith(b"//", span[0]))
        w.tree.partial |= any(_ESCAPED_LINE_END.search(source, *span) for span in comments)
    return w.sequence(node)


def _type(tree: SyntaxTree, node: int, declarator: int | None = None) -> str:
    written = tree.spelling(tree.child(node, "type"))
    dimensions = tree.spelling(tree.child(node if declarator is None else declarator, "dimensions"))
    return "" if written == "var" else written + dimensions.replace(" ", "")


def _declaration(w: Walker, node: int) -> Steps:
    tree = w.tree
    for declarator in tree.parts(node, "declarator"):
        source = tree.child(declarator, "value")
        value = yield from w.evaluate(source)
        is_field = tree.kinds[node] in _FIELDS
        role = Role.DEFINE if source is not None or is_field else Role.MENTION
        if (leaf := w.variable_leaf(tree.child(declarator, "name"))) is not None:
            # A pattern earlier in the block may have had a variable of the same name.
            w.declare(leaf, value.typed(_type(tree, node, declarator)), role=role, fresh=not is_field)


def _parameter(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    tree = w.tree
    written = _type(tree, node) or tree.spelling(tree.find(node, "catch_type"))
    if tree.kinds[node] == "spread_parameter":
        element = [part for part in tree.parts(node) if tree.kinds[part] != "modifiers"][:1]
        written = "".join(map(tree.spelling, element)) + "[]"
        node = tree.find(node, "variable_declarator") or node
    yield w.bind(tree.child(node, "name"), value.typed(written), define)


def _compact_constructor(w: Walker, node: int) -> Steps:
    """The record's components are its parameters, and what they hold at its end is stored in the fields."""
    record = w.tree.parents[w.tree.parents[node]]
    with w.function(node):
        for component in w.tree.parts(w.tree.child(record, "parameters") if record >= 0 else None):
            yield _parameter(w, component, UNKNOWN, Walker.assign)
        yield w.sequence(w.tree.child(node, "body"))


def _resource(w: Walker, node: int) -> Steps:
    tree = w.tree
    if tree.child(node, "name") is None:
        return tree.parts(node)
    return variables.store(
        w, tree.child(node, "name"), tree.child(node, "value"), Walker.declare, _type(tree, node)
    )


def _try_body(w: Walker, node: int) -> Steps:
    with w.scoped(node):
        yield w.tree.child(node, "resources"), w.tree.child(node, "body")
        w.flow.call()


def _for_each(w: Walker, node: int) -> Steps:
    items = yield from w.reading(w.tree.child(node, "value"))
    body = branches.statements(w, w.tree.parts(node, "body"))

    def declare(w: Walker, leaf: int, value: Value) -> None:
        # The collection, which is written later, does not see the variable.
        w.declare(leaf, value, start=w.tree.starts[w.tree.children(node)[-1]])

    yield loops.each(w, node, _parameter(w, node, items, declare), body)


def _instanceof(w: Walker, node: int) -> Steps:
    tree = w.tree
    subject = yield from w.reading(tree.child(node, "left"))

    def declare(w: Walker, leaf: int, value: Value) -> None:
        variable = w.declare(leaf, value, end=0, fresh=True)
        for scope, start, end in matched_regions(w, node):
            scope.expose(variable.name, variable, start, end)

    yield w.bind(tree.child(node, "name"), subject.typed(tree.spelling(tree.child(node, "right"))), declare)
    yield w.bind(tree.child(node, "pattern"), subject, declare)


def _typed_pattern(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    parts = w.tree.parts(node)
    if len(parts) > 1:
        written = w.tree.spelling(parts[-2])
        yield w.bind(parts[-1], value.typed("" if written == "var" else written), define)


def _switch(w: Walker, node: int) -> Steps:
    tree = w.tree
    subject = yield from w.reading(tree.child(node, "condition"))
    parent = tree.parents[node]
    in_statement = (
        tree.kinds[parent] == "expression_statement" and tree.kinds[tree.parents[parent]] != "switch_rule"
    )
    is_expression = node not in w.statement_scopes and not in_statement
    arms = []

    def declare(w: Walker, leaf: int, value: Value) -> None:
        w.declare(leaf, value, end=tree.ends[cases[bisect_right(cases, leaf) - 1]], fresh=True)

    cases = tree.parts(tree.child(node, "body"))
    for case in cases:
        labels = tree.find_all(case, "switch_label")
        tests = [part for label in labels for part in tree.parts(label)]
        patterns = [test for test in tests if tree.kinds[test] == "pattern"]
        guards = [part for test in tests if tree.kinds[test] == "guard" for part in tree.parts(test)]
        arms.append(
            Arm(
                case,
                branches.statements(w, tree.parts(case)[len(labels) :]),
                [test for test in tests if tree.kinds[test] not in ("pattern", "guard")],
                [variables.bind(w, pattern, subject, declare) for pattern in patterns],
                guards[0] if guards else None,
                default=any(
                    tree.text(token) == "default" for label in labels for token in tree.children(label)
                ),
                falls=tree.kinds[case] != "switch_rule",
            )
        )
    if is_expression:
        w.flow.results.append(w.flow.new_block())
    exhaustive = is_expression or is_exhaustive(tree, cases)
    yield branches.switch(w, node, arms, breakable=True, exhaustive=exhaustive)
    if is_expression:
        w.flow.enter(w.flow.results.pop())


def _yield(w: Walker, node: int) -> Steps:
    yield w.tree.parts(node)
    w.flow.jump(w.flow.results[-1] if w.flow.results else None)


def _class_body(w: Walker, node: int) -> Steps:
    is_nested = w.scope is not w.root
    for members in variables.class_body(w, node, w.tree.parents[node]):
        if is_nested:
            declare_inherited_fields(w, node)
        yield members


def _enum_constant(w: Walker, node: int) -> Steps:
    yield w.tree.children(node)
    enum = w.tree.child(w.tree.parents[w.tree.parents[node]], "name")
    yield w.bind(w.tree.child(node, "name"), UNKNOWN.typed(w.tree.spelling(enum)), Walker.declare)


def _new_array(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str:
    dimensions = tree.parts(node, "dimensions")
    rank = sum(tree.kinds[token] == "[" for part in dimensions for token in tree.children(part))
    return tree.spelling(tree.child(node, "type")) + "[]" * rank


def _doubtful(tree: SyntaxTree, leaf: int) -> bool:
    parent = tree.kinds[tree.parents[leaf]]
    return parent in ("switch_label", "method_reference") or variables.callee_or_class(tree, leaf)


RULES = Rules(
    names=words("identifier"),
    other_names=words("name field"),
    doubtful=_doubtful,
    own_field=("field_access", "object", "field"),
    locate=variables.locate_own_field,
    static_types=True,
    containers=words("program block constructor_body finally_clause labeled_statement"),
    logic=words("binary_expression unary_expression"),
    handlers=by_kind(
        {
            "package_declaration import_declaration module_declaration modifiers annotation "
            "marker_annotation receiver_parameter": variables.ignore,
            "local_variable_declaration field_declaration constant_declaration": _declaration,
            "program": _program,
            "assignment_expression": variables.assignment,
            "update_expression": variables.update,
            "field_access": variables.member_access,
            "method_reference": lambda w, node: w.tree.children(node)[:1],
            "method_invocation object_creation_expression explicit_constructor_invocation": variables.call,
            "method_declaration constructor_declaration lambda_expression": variables.function,
            "compact_constructor_declaration": _compact_constructor,
            "formal_parameters inferred_parameters": variables.parameters,
            "record_declaration": lambda w, node: w.tree.parts(node, "body"),
            "class_body interface_body enum_body annotation_type_body": _class_body,
            "enum_constant": _enum_constant,
            "block": loops.block,
            "if_statement": branches.if_statement,
            "ternary_expression": branches.ternary,
            "binary_expression": branches.binary,
            "instanceof_expression": _instanceof,
            "assert_statement": lambda w, node: branches.optional(w, node, assertions.assertion(w, node)),
            "switch_expression": loops.in_scope(_switch),
            "yield_statement": _yield,
            "while_statement": loops.while_statement,
            "do_statement": loops.do_statement,
            "for_statement": loops.in_scope(loops.for_statement),
            "enhanced_for_statement": loops.in_scope(_for_each),
            "labeled_statement": loops.labelled,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
            "throw_statement": exceptions.throw,
            "try_statement": exceptions.try_statement(),
            "try_with_resources_statement": exceptions.try_statement(_try_body),
            "resource": _resource,
            "catch_clause": loops.in_scope(lambda w, node: w.tree.children(node)),
            "catch_formal_parameter": lambda w, node: _parameter(w, node, UNKNOWN, Walker.declare),
        }
    ),
    targets=by_kind(
        {
            "formal_parameter spread_parameter": _parameter,
            "pattern record_pattern_body": variables.unpack,
            "record_pattern": lambda w, node, value, define: variables.bind(
                w, w.tree.find(node, "record_pattern_body"), value, define
            ),
            "type_pattern record_pattern_component": _typed_pattern,
        }
    ),
    literals=by_kind(
        {
            "decimal_integer_literal hex_integer_literal octal_integer_literal binary_integer_literal": (
                by_suffix("int", l="long")
            ),
            "decimal_floating_point_literal hex_floating_point_literal": by_suffix("double", f="float"),
            "string_literal": "String",
            "character_literal": "char",
            "true false": "boolean",
            "object_creation_expression cast_expression": written_in("type"),
            "array_creation_expression": _new_array,
        }
    ),
)

OUTLINE = Outline(words("method_declaration constructor_declaration"))
NAMING = Naming(
    packages=words("java javax jdk sun com org"),
    members=words("field_declaration"),
    is_static=has_static_modifier,
)
VOCABULARY = Vocabulary(
    # The words that CodeXGLUE's evaluator weights.
    keywords=words(
        """abstract assert boolean break byte case catch char class const continue default do double else
        enum extends final finally float for goto if implements import instanceof int interface long native
        new package private protected public return short static strictfp super switch synchronized this
        throw throws transient try void volatile while"""
    ),
    literals=grouped(
        {
            "int": """decimal_integer_literal hex_integer_literal octal_integer_literal
            binary_integer_literal""",
            "float": "decimal_floating_point_literal hex_floating_point_literal",
        }
    ),
    literal_text=words("multiline_string_fragment"),
    bracketing=words("type_parameters"),
    name_holders=words("scoped_identifier method_reference element_value_pair package_declaration"),
    types=words("scoped_type_identifier catch_type"),
    units=grouped(
        {
            "function": "compact_constructor_declaration",
            "params": "inferred_parameters",
            "param": "formal_parameter catch_formal_parameter",
            "block": "constructor_body interface_body",
            "declare": "local_variable_declaration",
            "CALL": "method_invocation explicit_constructor_invocation",
            "FIELD": "field_access",
            "index": "array_access",
            "for": "enhanced_for_statement",
            "try": "try_with_resources_statement",
            "case": "switch_block_statement_group switch_rule",
            "name": "scoped_identifier",
        }
    ),
    wrappers=words("string_interpolation"),
    groups=words("modifiers"),
)
