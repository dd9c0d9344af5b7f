"""TypeScript and TSX: JavaScript's rules, and types, which hold no variables."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile

import tree_sitter_typescript

from peft_struct.analysis.forms import branches, variables
from peft_struct.analysis.languages import javascript
from peft_struct.analysis.mends import typescript as mends
from peft_struct.analysis.rules import Definer, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Role, Scope, ScopeKind, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

_PLAIN, _TSX = tree_sitter_typescript.language_typescript, tree_sitter_typescript.language_tsx
_TAG_END = re.compile(rb"</[\w.:-]*\s*>|/>")


def _dialects(source: bytes) -> Sequence[Callable[[], object]]:
    """`<T>x` is a cast in one, and opens an element in the other. Every element has an end."""
    return (_TSX, _PLAIN) if _TAG_END.search(source) else (_PLAIN,)


GRAMMAR = replace(
    javascript.GRAMMAR,
    load=_PLAIN,
    dialects=_dialects,
    extensions=(".ts", ".tsx", ".mts", ".cts"),
    aliases=("ts", "tsx"),
    identifiers=javascript.GRAMMAR.identifiers | {"type_identifier"},
    atoms=words("optional_chain"),
    repairs=(mends.repairs,),
    corrections=(mends.corrections,),
)

_CASTS = "as_expression satisfies_expression type_assertion"
_PARAMETERS = "required_parameter optional_parameter"
_SIGNATURES = "function_signature method_signature abstract_method_signature"
_NAMES_A_VALUE = re.compile(rb"\b(?:typeof|is|asserts)\b")


def _type(w: Walker, node: int) -> None:
    """`typeof x` and `x is T` name a variable, and do not read it."""
    tree = w.tree
    if not _NAMES_A_VALUE.search(tree.source, tree.starts[node], tree.ends[node]):
        return
    names = [each for each in tree.subtree(node) if tree.kinds[each] == "identifier"]
    parameters = {tree.text(leaf) for leaf in names if tree.fields[leaf] == "pattern"}
    for leaf in names:
        holder = tree.parents[leaf]
        while tree.kinds[holder] in ("member_expression", "subscript_expression", "instantiation_expression"):
            holder = tree.parents[holder]
        if (
            tree.kinds[holder] in ("type_query", "type_predicate", "asserts")
            and tree.text(leaf) not in parameters
        ):
            w.mention(leaf)


def _operand(tree: SyntaxTree, cast: int) -> int | None:
    parts = tree.parts(cast)
    return parts[-1 if tree.kinds[cast] == "type_assertion" else 0] if parts else None


def _cast(w: Walker, node: int) -> Steps:
    operand = _operand(w.tree, node)
    for part in w.tree.parts(node):
        if part != operand:
            _type(w, part)
    return (operand,)


def _cast_variable(w: Walker, node: int) -> int | None:
    """`(x as T) = v` assigns to `x`."""
    inner: int | None = node
    while inner is not None and w.tree.kinds[inner] in _CASTS.split():
        inner = w.unwrap(_operand(w.tree, inner))
    return w.variable_leaf(inner)


def _parameter(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    tree = w.tree
    yield tree.parts(node, "decorator", "type")
    if (default := tree.child(node, "value")) is not None:
        value = yield from w.reading(branches.optional(w, node, default))
    pattern, declared = tree.child(node, "pattern"), javascript.annotated(tree, node)
    if declared and tree.kind(pattern) == "rest_pattern":
        pattern = tree.find(pattern, "identifier") or pattern

    def declare(w: Walker, leaf: int, value: Value) -> None:
        w.declare(leaf, value, start=0).type = declared if leaf == pattern and declared else None

    yield w.bind(pattern, value, declare)


def _merged(w: Walker, node: int) -> Steps:
    """An enum or a namespace. Those of one name make one object, and see each other's members."""
    tree = w.tree
    name, body = tree.child(node, "name"), tree.child(node, "body")
    # `A.B` is within `A`. For each, what it exports and the blocks that see this.
    path = accumulate(tree.spelling(name).replace(" ", "").split("."), "{}.{}".format)
    levels = [w.notes.setdefault((w.scope, each), ({}, [])) for each in path]
    while tree.kind(name) in ("nested_identifier", "member_expression"):
        name = tree.child(name, "object")
    if name is not None and tree.kinds[name] == "identifier":
        w.declare(name, role=Role.MAY_DEFINE if tree.text(name) in w.scope.names else Role.DEFINE, start=0)
    is_enum = tree.kinds[node] == "enum_declaration"
    # Its members outlive the block, so entering it does not make them anew.
    with w.inside(scope := Scope(node, w.scope, ScopeKind.FUNCTION, w.flow.number)):
        scope.windows += [window for shared, _ in levels for window in shared.values()]
        yield _members(w, body) if is_enum else javascript.statements(w, body)
    declarations = [tree.child(part, "declaration") for part in tree.find_all(body, "export_statement")]
    holders = [part for each in declarations if each is not None for part in (each, *tree.parts(each))]
    exported = {tree.spelling(tree.child(holder, "name")) for holder in holders}
    own = {
        each.name: each
        for each in scope.windows
        if each.scope is scope and (is_enum or each.name in exported)
    }
    shared, earlier = levels[-1]
    new = [each for each in own.values() if each.name not in shared]
    for block in earlier if new else ():
        block.windows[:0] = new
    shared |= own
    for _, blocks in levels:
        blocks.append(scope)


def _members(w: Walker, body: int | None) -> Steps:
    tree = w.tree
    for member in tree.parts(body):
        value = yield from w.evaluate(tree.child(member, "value"))
        if tree.kinds[name := tree.child(member, "name") or member] == "property_identifier":
            w.declare(name, value, start=0)


def _imports(w: Walker, node: int) -> Steps:
    """What is imported as a type is no variable."""
    tree = w.tree
    if tree.find(node, "type", "typeof") is not None:
        return
    if tree.kinds[node] in ("import_specifier", "namespace_import", "import_require_clause"):
        yield javascript.imports(w, node)
        return
    for part in tree.parts(node):
        yield w.bind(part, UNKNOWN, javascript.let) if tree.kinds[part] == "identifier" else _imports(w, part)


def _alias(w: Walker, node: int) -> Steps:
    parts = w.tree.parts(node)
    return variables.store(w, parts[0], parts[1], javascript.let) if len(parts) == 2 else ()


def _export_specifier(w: Walker, node: int) -> None:
    statement = w.tree.parents[w.tree.parents[node]]
    if w.tree.find(node, "type") is None and w.tree.find(statement, "type") is None:
        javascript.export_specifier(w, node)


def _asserted(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    types = [part for part in tree.parts(node) if part != _operand(tree, node)]
    if not types:
        return None
    return tree.spelling(types[0])[1:-1] if tree.kinds[node] == "type_assertion" else tree.spelling(types[0])


_JAVASCRIPT = javascript.RULES
RULES = replace(
    _JAVASCRIPT,
    # A class's name is a `type_identifier` where it is declared.
    names=_JAVASCRIPT.names | {"type_identifier"},
    parentheses=_JAVASCRIPT.parentheses | {"non_null_expression"},
    paths=by_kind({_CASTS: _cast_variable}),
    annotations_hold=True,
    handlers={
        **_JAVASCRIPT.handlers,
        **by_kind(
            {
                "type_identifier": variables.ignore,
                f"""type_annotation type_predicate_annotation asserts_annotation type_arguments
                type_parameters interface_declaration type_alias_declaration implements_clause index_signature
                {_SIGNATURES}""": _type,
                _CASTS: _cast,
                "enum_declaration internal_module module": _merged,
                "abstract_class_declaration": javascript.class_declaration,
                "public_field_definition": javascript.field,
                "import_statement": _imports,
                "import_alias": _alias,
                "export_specifier": _export_specifier,
                "export_statement": lambda w, node: (
                    None if w.tree.find(node, "namespace") else w.tree.parts(node)
                ),
            }
        ),
    },
    targets={**_JAVASCRIPT.targets, **by_kind({_PARAMETERS: _parameter})},
    literals={
        **_JAVASCRIPT.literals,
        **by_kind({"as_expression type_assertion": _asserted, "abstract_class_declaration": "Function"}),
    },
)


def _preamble(tree: SyntaxTree, node: int) -> list[int]:
    """A method's decorators, and a function's overloads."""
    name = tree.spelling(tree.child(node, "name"))

    def belongs(sibling: int) -> bool:
        inner = tree.child(sibling, "declaration") or sibling
        is_overload = (
            tree.kinds[inner] in _SIGNATURES.split() and tree.spelling(tree.child(inner, "name")) == name
        )
        return is_overload or tree.kinds[sibling] == "decorator"

    outer = tree.parents[node] if tree.kinds[tree.parents[node]] == "export_statement" else node
    return sorted(
        takewhile(belongs, (each for each in tree.earlier_siblings(outer) if tree.kinds[each] != ";"))
    )


def _is_property(tree: SyntaxTree, leaf: int) -> bool:
    """Whether it is a parameter that also declares a member: `constructor(private x)`."""
    return (
        tree.find(tree.parents[leaf], "accessibility_modifier", "override_modifier", "readonly") is not None
    )


OUTLINE = replace(javascript.OUTLINE, preamble=_preamble)
_MERGED = words("enum_declaration internal_module module")
NAMING = replace(
    javascript.NAMING,
    unrenamable_under=javascript.NAMING.unrenamable_under | _MERGED,
    is_pinned=_is_property,
    not_values=_MERGED,
)
VOCABULARY = javascript.VOCABULARY | Vocabulary(
    keywords=words(
        """abstract any as asserts async bigint boolean declare infer is keyof module namespace never number
        object override readonly satisfies string symbol type undefined unique unknown using"""
    ),
    markup=words("template_literal_type"),
    bracketing=words("type_parameters optional_parameter"),
    name_holders=words("nested_identifier nested_type_identifier"),
    units=grouped(
        {
            "param": _PARAMETERS,
            "block": "interface_body",
            "class": "abstract_class_declaration",
            "cast": "as_expression type_assertion",
        }
    ),
    types=words("nested_type_identifier type_query type_predicate"),
    groups=words("type_annotation"),
    wrappers=words("required_parameter accessibility_modifier override_modifier"),
)
