"""JavaScript: `var` and functions are hoisted, and `let`, `const` and `class` belong to their block."""

import re
from collections.abc import Mapping
from itertools import pairwise

import tree_sitter_javascript

from peft_struct.analysis.comments import SLASHES_AND_TAGS, block_comment
from peft_struct.analysis.forms import branches, exceptions, loops, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import BARE, IN_CLASS, Grammar, Wrapper
from peft_struct.analysis.mends import javascript as mends
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Definer, Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Role, Scope, ScopeKind, Value, Variable, Window
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import by_suffix
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

_IN_OBJECT = (b"w = {\n", b"\n}")
# With its brace on the next line, a bare method also parses as a call and a block.
_METHOD = re.compile(rb"\s*(?!(?:if|for|while|switch|with|function)\b)[\w$]+\s*\([^()]*\)\s*\{")
_MODULE = re.compile(rb"(?:\A|\n)(?:import|export) ")


def _wrappers(source: bytes) -> tuple[Wrapper, ...]:
    if _METHOD.match(source):
        return IN_CLASS, BARE
    return (BARE,) if _MODULE.search(source) else (BARE, IN_CLASS, _IN_OBJECT)


GRAMMAR = Grammar(
    tree_sitter_javascript.language,
    extensions=(".js", ".mjs", ".cjs", ".jsx"),
    documentation=block_comment(*SLASHES_AND_TAGS, ("#(?=__)", r"#\\")),
    aliases=("js", "jsx", "node"),
    identifiers=frozenset(
        {
            "identifier",
            "property_identifier",
            "private_property_identifier",
            "shorthand_property_identifier",
            "shorthand_property_identifier_pattern",
            "statement_identifier",
        }
    ),
    wrappers=_wrappers,
    repairs=(mends.repairs,),
    corrections=(mends.corrections,),
)


_HOISTED = words("function_declaration generator_function_declaration import_statement")


def annotated(tree: SyntaxTree, node: int) -> str:
    """The type that TypeScript writes in a declarator or parameter."""
    return tree.spelling(tree.child(node, "type"))[1:].lstrip()


def _is_annotated(tree: SyntaxTree, leaf: int) -> bool:
    return tree.child(tree.parents[leaf], "type") is not None


def let(w: Walker, leaf: int, value: Value) -> None:
    variable = w.declare(leaf, value, start=0)
    if _is_annotated(w.tree, leaf):
        variable.type = value.type


def _var(w: Walker, leaf: int, value: Value) -> None:
    # The name is looked up as any other: in `catch (e) { var e = 1 }` it is the parameter that is assigned.
    variable = w.scope.host.declare(w.tree.text(leaf))
    if _is_annotated(w.tree, leaf):
        variable.type = value.type
    w.assign(leaf, value)


def declaration(w: Walker, node: int) -> Steps:
    tree = w.tree
    is_var = tree.kinds[node] == "variable_declaration"
    for declarator in tree.parts(node):
        name, source = tree.child(declarator, "name"), tree.child(declarator, "value")
        yield tree.child(declarator, "type")
        if not is_var or source is not None:
            yield variables.store(w, name, source, _var if is_var else let, annotated(tree, declarator))
        elif name is not None and tree.kinds[name] == "identifier":
            # A bare `var x` does nothing where it stands. The first gives `undefined` on entry.
            role = Role.MENTION if tree.text(name) in w.scope.host.names else Role.DEFINE
            variable = w.scope.host.declare(tree.text(name))
            variable.type = variable.type or annotated(tree, declarator) or None
            w.introduce(name, variable, role=role, hoisted=True)


def _hoisted(tree: SyntaxTree, node: int) -> bool:
    declaration = tree.child(node, "declaration") if tree.kinds[node] == "export_statement" else node
    return tree.kind(declaration) in _HOISTED


def statements(w: Walker, node: int | None) -> Steps:
    return branches.statements(w, sorted(w.tree.parts(node), key=lambda part: not _hoisted(w.tree, part)))


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    body = tree.child(node, "body")
    with w.function(node):
        yield tree.child(node, "parameters")
        yield w.bind(tree.child(node, "parameter"), UNKNOWN, variables.parameter)
        yield tree.child(node, "return_type")
        windows = w.scope.windows
        outside = len(windows)
        yield statements(w, body) if tree.kind(body) == "statement_block" else body
        # A parameter's default does not see what the body declares.
        windows[outside:] = [each._replace(start=tree.starts[body or node]) for each in windows[outside:]]


def _function_declaration(w: Walker, node: int) -> Steps:
    for name in w.tree.parts(node, "name"):
        variable = w.declare(name, Value(node=node), start=0)
        host = w.scope.host
        if w.scope is not host and variable.name not in host.names and not _strict(w, host):
            host.windows.insert(0, Window(variable.name, variable, host))
    return _function(w, node)


def _strict(w: Walker, scope: Scope) -> bool:
    """Whether a function declared in a block stays there. Only the file and `scope` are looked at."""
    tree = w.tree
    for holder in (w.root, scope):
        if holder not in w.notes:
            body = tree.child(holder.node, "body") or holder.node
            opening = tree.spelling(tree.find(next(iter(tree.parts(body)), None), "string"))
            is_module = tree.find(body, "import_statement", "export_statement") is not None
            w.notes[holder] = is_module or opening[1:-1] == "use strict"
    return w.notes[w.root] or w.notes[scope]


def _named_expression(w: Walker, node: int) -> Steps:
    """A function or class expression, whose name is seen only from inside it."""
    with w.scoped(node):
        yield w.bind(w.tree.child(node, "name"), Value(node=node), let)
        yield w.tree.children(node) if w.tree.kinds[node] == "class" else _function(w, node)


def class_declaration(w: Walker, node: int) -> Steps:
    yield w.tree.children(node)
    yield w.bind(w.tree.child(node, "name"), Value(node=node), let)


def field(w: Walker, node: int) -> Steps:
    yield w.tree.parts(node, "decorator", "property", "name", "type")
    with w.function(node):
        yield w.tree.child(node, "value")


def _static_block(w: Walker, node: int) -> Steps:
    with w.scoped(node, ScopeKind.FUNCTION):
        yield statements(w, w.tree.child(node, "body"))


def imports(w: Walker, node: int) -> Steps:
    tree = w.tree
    for part in tree.parts(node)[-1:] if tree.kinds[node] == "import_specifier" else tree.parts(node):
        yield w.bind(part, UNKNOWN, let) if tree.kinds[part] == "identifier" else imports(w, part)


def export_specifier(w: Walker, node: int) -> None:
    name = w.variable_leaf(w.tree.child(node, "name"))
    if name is not None and w.tree.child(w.tree.parents[w.tree.parents[node]], "source") is None:
        # An export is live, so it sees later assignments just as a closure does.
        with w.function(node):
            w.use(name, doubtful=True)


def _skippable(w: Walker) -> set[int]:
    """The calls, members and subscripts that a `?.` may skip: all the rest of its chain."""
    if "skippable" not in w.notes:
        tree = w.tree
        found = w.notes["skippable"] = set()
        for mark in (node for node, kind in enumerate(tree.kinds) if kind in ("optional_chain", "?.")):
            link = tree.parents[mark]
            while link not in found:
                found.add(link)
                if (
                    tree.fields[link] in ("object", "function")
                    or tree.kinds[link - 1] == "non_null_expression"
                ):
                    link = tree.parents[link]
    return w.notes["skippable"]


def _call(w: Walker, node: int) -> Steps:
    if node not in _skippable(w):
        return variables.call(w, node)
    return _subscript(w, node), variables.call(w, None)


def _subscript(w: Walker, node: int) -> Steps:
    parts = w.tree.parts(node)
    return (parts[:1], branches.optional(w, node, parts[1:])) if node in _skippable(w) else parts


def _tag(w: Walker, node: int) -> Steps:
    """A JSX tag. One that begins in lower case is HTML's."""
    name = w.variable_leaf(w.tree.child(node, "name"))
    if name is not None and not w.tree.text(name)[0].islower():
        w.use(name, doubtful=True)
    return w.tree.children(node)


def _closing_tag(w: Walker, node: int) -> None:
    if w.tree.kind(name := w.tree.child(node, "name")) == "member_expression":
        w.mention(next(leaf for leaf in w.tree.subtree(name or node) if not w.tree.children(leaf)))


def _for_in(w: Walker, node: int) -> Steps:
    tree = w.tree
    yield tree.child(node, "value")
    items = yield from w.reading(tree.child(node, "right"))
    definers: dict[str, Definer] = {"": Walker.assign, "var": _var}
    define = definers.get(tree.kind(tree.child(node, "kind")), let)

    def iteration() -> Steps:
        with w.scoped(node):
            yield w.bind(tree.child(node, "left"), items, define)
            yield branches.statements(w, tree.parts(node, "body"))

    yield loops.each(w, node, None, iteration())


def _switch(w: Walker, node: int) -> Steps:
    tree = w.tree
    yield tree.child(node, "value")
    with w.scoped(node):
        arms = []
        for case in tree.parts(tree.child(node, "body")):
            body = tree.parts(case, "body")
            yield branches.statements(w, [part for part in body if _hoisted(tree, part)])
            rest = branches.statements(w, [part for part in body if not _hoisted(tree, part)])
            is_default = tree.kinds[case] == "switch_default"
            arms.append(Arm(case, rest, tree.child(case, "value"), default=is_default, falls=True))
        yield branches.switch(w, node, arms, breakable=True)


def catch(w: Walker, node: int) -> Steps:
    yield w.bind(w.tree.child(node, "parameter"), UNKNOWN.typed(annotated(w.tree, node)), let)
    yield w.tree.child(node, "body")


def _pair(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    yield w.tree.child(node, "key")
    yield w.bind(w.tree.child(node, "value"), value, define)


def _array_pattern(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    tokens = [w.tree.kinds[child] for child in w.tree.children(node)]
    has_holes = any(after == "," and before in "[," for before, after in pairwise(tokens))
    return variables.unpack(w, node, value.element() if has_holes else value, define)


def _rest(w: Walker, node: int, value: Value, define: Definer) -> Steps | None:
    collects = "Object" if w.tree.kinds[w.tree.parents[node]] == "object_pattern" else "Array"
    return variables.through(declared=collects)(w, node, value, define)


def _constructed(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    constructor = tree.child(node, "constructor")
    return (
        tree.spelling(constructor) if tree.kind(constructor) in ("identifier", "member_expression") else None
    )


RULES = Rules(
    names=words("identifier shorthand_property_identifier shorthand_property_identifier_pattern"),
    other_names=words("name"),
    doubtful=variables.callee_or_class,
    containers=words("program statement_block else_clause finally_clause labeled_statement"),
    logic=words("binary_expression unary_expression"),
    tuples=words("array"),
    splats=words("spread_element rest_pattern"),
    handlers=by_kind(
        {
            "namespace_export": variables.ignore,
            "jsx_closing_element": _closing_tag,
            "variable_declaration lexical_declaration using_declaration": declaration,
            "assignment_expression augmented_assignment_expression": variables.assignment,
            "update_expression": variables.update,
            "call_expression": _call,
            "subscript_expression": _subscript,
            "new_expression await_expression yield_expression": variables.call,
            "import_statement": imports,
            "export_specifier": export_specifier,
            "jsx_opening_element jsx_self_closing_element": _tag,
            "function_declaration generator_function_declaration": _function_declaration,
            "function_expression generator_function class": _named_expression,
            "arrow_function": _function,
            "method_definition": lambda w, node: (w.tree.child(node, "name"), _function(w, node)),
            "formal_parameters": variables.parameters,
            "class_declaration": class_declaration,
            "field_definition": field,
            "class_static_block": _static_block,
            "program": statements,
            "statement_block": loops.in_scope(statements),
            "if_statement": branches.if_statement,
            "ternary_expression": branches.ternary,
            "binary_expression": branches.binary,
            "switch_statement": _switch,
            "while_statement": loops.while_statement,
            "do_statement": loops.do_statement,
            "for_statement": loops.in_scope(loops.for_statement),
            "for_in_statement": _for_in,
            "labeled_statement": loops.labelled,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
            "throw_statement": exceptions.throw,
            "try_statement": exceptions.try_statement(),
            "catch_clause": loops.in_scope(catch),
        }
    ),
    targets=by_kind(
        {
            "array_pattern": _array_pattern,
            "object_pattern": lambda w, node, value, define: variables.unpack(
                w, node, value.element(), define
            ),
            "pair_pattern": _pair,
            "assignment_pattern object_assignment_pattern": variables.defaulted("left", "right"),
            "rest_pattern": _rest,
        }
    ),
    literals=by_kind(
        {
            "number": by_suffix("number", n="bigint"),
            "string template_string": "string",
            "true false": "boolean",
            "null": "null",
            "array": "Array",
            "object": "Object",
            "regex": "RegExp",
            "arrow_function function_expression generator_function function_declaration "
            "generator_function_declaration class class_declaration": "Function",
            "new_expression": _constructed,
        }
    ),
)

_FUNCTION_VALUES = words("arrow_function function_expression generator_function")
_ASSIGNMENTS = words(
    "variable_declarator assignment_expression pair field_definition public_field_definition"
)


def _definition(tree: SyntaxTree, node: int) -> int | None:
    """A function is also named by assigning it."""
    parent = tree.parents[node]
    if tree.kinds[node] not in _FUNCTION_VALUES or tree.kinds[parent] not in _ASSIGNMENTS:
        return None
    opens_declaration = tree.kinds[parent] == "variable_declarator" and tree.parents[parent] == parent - 2
    return tree.parents[parent] if opens_declaration else parent


def _name(tree: SyntaxTree, node: int) -> str:
    names = tree.parts(tree.find(node, "variable_declarator") or node, "name", "left", "key", "property")
    return tree.spelling(names[0]) if names else ""


OUTLINE = Outline(
    words("function_declaration generator_function_declaration method_definition"),
    definition=_definition,
    name=_name,
    unnamed=_FUNCTION_VALUES,
    directives=("eslint", "@ts-", "prettier", "istanbul"),
)
# A tag's name is written twice, and in lower case it would be HTML's.
_TAGS = words("jsx_opening_element jsx_self_closing_element")
NAMING = Naming(unrenamable_under=_TAGS, irreplaceable_under=_TAGS)
VOCABULARY = Vocabulary(
    keywords=words(
        """await break case catch class const continue debugger default delete do else enum export extends
        false finally for function if implements import in instanceof interface let new null package
        private protected public return static super switch this throw true try typeof var void while with
        yield"""
    ),
    literals=grouped(
        {
            "number": "number",
            "null": "undefined",
            "string": "template_string",
            "text": "jsx_text html_character_reference hash_bang_line",
        }
    ),
    literal_text=words("regex_pattern regex_flags"),
    markup=words("jsx_element"),
    bracketing=words("jsx_opening_element jsx_closing_element jsx_self_closing_element"),
    value_names=words("shorthand_property_identifier"),
    units=grouped(
        {
            "function": "method_definition generator_function_declaration",
            "lambda": "function_expression generator_function",
            "block": "statement_block",
            "declare": "lexical_declaration",
            "FIELD": "member_expression",
            "new": "new_expression",
            "for": "for_in_statement",
            "case": "switch_case",
        }
    ),
    wrappers=words("template_substitution"),
)
