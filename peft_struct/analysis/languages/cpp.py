"""C++: C's rules, and classes, namespaces, lambdas, references and exceptions."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace

import tree_sitter_cpp

from peft_struct.analysis.forms import branches, exceptions, loops, variables
from peft_struct.analysis.grammar import BARE, Borrowed
from peft_struct.analysis.languages import c
from peft_struct.analysis.mends import cpp as mends
from peft_struct.analysis.mends.c import linkage
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.rules import Definer, Handler, Steps, by_kind, words
from peft_struct.analysis.scopes import Role, Scope, ScopeKind, Value, Variable, Window
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_NOT_IN_C = re.compile(
    r"^[ \t]*(template[ \t]*<|(using[ \t]+)?namespace[ \t]+\w|class[ \t]+\w|(public|private|protected):"
    r"|#include[ \t]*<\w+>)|\bstd::\w",
    re.MULTILINE,
)
_IN_CLASS = (b"class W {\n", b"\n};")
_FRIEND = re.compile(rb"\s*(?:template\s*<[^;{}]*>\s*)?friend\b")


def _is_cpp(header: str) -> bool:
    """One that asks whether it is C++ is written to compile as C too."""
    asks = re.search(r"(ifdef|defined)[ (]+__cplusplus", header)
    return not asks and _NOT_IN_C.search(_COMMENT.sub("", header)) is not None


GRAMMAR = replace(
    c.GRAMMAR,
    load=tree_sitter_cpp.language,
    extensions=(
        ".cpp",
        ".cc",
        ".cxx",
        ".c++",
        ".hpp",
        ".hh",
        ".hxx",
        ".h++",
        ".ipp",
        ".tpp",
        ".cppm",
        ".ixx",
    ),
    borrowed=Borrowed(".h", _is_cpp),
    aliases=("c++", "cxx", "cc", "cplusplus"),
    identifiers=c.GRAMMAR.identifiers | {"namespace_identifier"},
    wrappers=lambda source: (_IN_CLASS, BARE) if _FRIEND.match(source) else (BARE,),
    repairs=(linkage, mends.heads, mends.repairs),
    corrections=(mends.corrections,),
)

_CLASSES = "class_specifier struct_specifier union_specifier"
# For functions of the standard library, the arguments that they assign to.
_OUTPUTS = {"swap": {0, 1}, "getline": {1}, "exchange": {0}, "advance": {0}}
_INPUT_STREAM = re.compile(rb"[\w:]*[sS]tream")


# Classes and namespaces


def _named_scopes(w: Walker, scope: Scope) -> dict[str, Scope]:
    """The classes, namespaces and enums that a scope declares."""
    return w.notes.setdefault(("scopes", scope), {})


def _members(w: Walker, scope: Scope) -> dict[str, Variable]:
    """A scope's own variables, and those that it inherits."""
    return w.notes.get(("inherited", scope), {}) | scope.names


def _member(w: Walker, scope: Scope, name: str) -> Variable | None:
    return scope.names.get(name) or w.notes.get(("inherited", scope), {}).get(name)


def _path(tree: SyntaxTree, node: int | None) -> tuple[list[str], int | None]:
    """The qualifiers of a name, and its last part. The first is empty in `::x`."""
    qualifiers = []
    while tree.kind(node) == "qualified_identifier":
        qualifiers.append(_bare_name(tree, tree.child(node, "scope")))
        node = tree.child(node, "name")
    return qualifiers, node


def _bare_name(tree: SyntaxTree, node: int | None) -> str:
    """Without template arguments."""
    return tree.spelling(tree.child(node, "name") or node)


def _full_path(tree: SyntaxTree, node: int | None) -> list[str]:
    qualifiers, last = _path(tree, node)
    return [*qualifiers, _bare_name(tree, last)]


def _find(w: Walker, path: list[str]) -> Scope | None:
    """The scope that a path leads to from here, if this source has it."""
    scope: Scope | None = w.scope
    if not path[0]:
        scope, path = w.root, path[1:]
    while scope and path and path[0] not in _named_scopes(w, scope):
        scope = scope.parent
    for name in path:
        scope = scope and _named_scopes(w, scope).get(name)
    return scope


def _opened(w: Walker, node: int, path: list[str], kind: ScopeKind, outer: Scope | None = None) -> Scope:
    """The scope at a path from `outer`, or from here. Each part of it that is new is made."""
    scope = outer or w.scope
    for name in filter(None, path):
        if name not in _named_scopes(w, scope):
            with w.inside(scope), w.scoped(node, kind) as inner:
                _named_scopes(w, scope)[name] = inner
        scope = _named_scopes(w, scope)[name]
    return scope


def _home(w: Walker, node: int, qualifiers: list[str]) -> AbstractContextManager[None]:
    """Go to where a qualified name belongs. A class that is declared elsewhere gets a scope all the same."""
    if not qualifiers:
        return w.inside(w.scope)
    first = _find(w, qualifiers[:1])
    return w.inside(_opened(w, node, qualifiers[1:] if first else qualifiers, ScopeKind.CLASS, first))


def _namespace(w: Walker, node: int) -> Steps:
    tree = w.tree
    path = [] if tree.find(node, "inline") else re.findall(r"\w+", tree.spelling(tree.child(node, "name")))
    with w.inside(_opened(w, node, path, ScopeKind.FUNCTION)):
        yield tree.child(node, "body")


def _using(w: Walker, node: int) -> None:
    tree = w.tree
    path = _full_path(tree, tree.find(node, "identifier", "qualified_identifier"))
    is_whole = tree.find(node, "namespace", "enum") is not None
    if (is_whole or len(path) > 1) and (source := _find(w, path if is_whole else path[:-1])):
        start = tree.starts[node]
        for name, variable in source.names.items():
            if is_whole or name == path[-1]:
                w.scope.windows.append(Window(name, variable, w.scope, start))
        for name, inner in list(_named_scopes(w, source).items()):
            if is_whole or name == path[-1]:
                _named_scopes(w, w.scope).setdefault(name, inner)
    elif not is_whole and (last := _path(tree, tree.find(node, "qualified_identifier"))[1]) is not None:
        w.shadow(last, tree.starts[node])


def _alias(w: Walker, node: int) -> Steps:
    if (name := w.tree.child(node, "name")) is not None:
        w.shadow(name, w.tree.ends[node])
    return w.tree.children(node)


def _class(w: Walker, node: int) -> Steps:
    tree = w.tree
    name, body = tree.child(node, "name"), tree.child(node, "body")
    if body is None:
        return
    if name is None and not tree.parts(tree.parents[node], "declarator"):
        yield body  # the members of an anonymous union belong to the scope around it
        return
    *qualifiers, own_name = _full_path(tree, name)
    bases = [_find(w, _full_path(tree, base)) for base in tree.parts(tree.find(node, "base_class_clause"))]
    with _home(w, node, qualifiers), w.scoped(node, ScopeKind.CLASS) as scope:
        _named_scopes(w, scope.parent or scope)[own_name] = scope
        inherited = {name: each for base in bases if base for name, each in _members(w, base).items()}
        w.notes["inherited", scope] = inherited
        scope.windows += [Window(name, variable, scope) for name, variable in inherited.items()]
        for member in tree.parts(body):
            if tree.kinds[member] == "field_declaration" and _is_static(tree, member):
                chains = (c.declarators(tree, each) for each in tree.parts(member, "declarator"))
                w.notes.setdefault("statics", set()).update((node, tree.text(each[-1])) for each in chains)
            chain = c.declarators(tree, tree.child(member, "declarator"))
            if len(chain) > 1 and tree.kinds[chain[-2]] == "function_declarator":
                w.shadow(chain[-1])
        yield _template_parameters(w, node)
        # Fields come first, since a method may name one that is declared after it.
        yield sorted(tree.parts(body), key=lambda part: tree.kinds[part] != "field_declaration")


def _enum(w: Walker, node: int) -> Steps:
    tree = w.tree
    name, body = _full_path(tree, tree.child(node, "name"))[-1], tree.child(node, "body")
    if body is not None and tree.find(node, "class", "struct") is None:
        _named_scopes(w, w.scope)[name] = w.scope
    with w.inside(w.scope if body is None else _opened(w, node, [name], ScopeKind.BLOCK)):
        yield body


def _template_parameters(w: Walker, node: int) -> Steps:
    """Those of the templates that a class or function is, which are declared in its own scope."""
    while w.tree.kinds[node := w.tree.parents[node]] == "template_declaration":
        _hide_by_types(w, w.tree.child(node, "parameters"))
        yield c.parameters(w, node)


def _hide_by_types(w: Walker, parameters: int | None) -> None:
    """A template's type parameters hide the variables of their names."""
    tree = w.tree
    for part in tree.parts(parameters):
        if tree.kinds[part] == "template_template_parameter_declaration":
            part = tree.children(part)[-1]
        name = tree.find(part, "type_identifier")
        if name is not None and "type_parameter" in tree.kinds[part] and tree.fields[name] != "default_type":
            w.shadow(name)


def _template(w: Walker, node: int) -> Steps:
    """A variable template has no scope for its parameters, so it is partial where one hides a variable."""
    tree = w.tree
    if tree.find(tree.find(node, "declaration"), "init_declarator") is not None:
        parameters = tree.subtree(tree.child(node, "parameters") or node)
        names = {tree.text(each) for each in parameters if tree.kinds[each].endswith("identifier")}
        scope: Scope | None = w.scope
        while scope and not any(name in scope.names for name in names):
            scope = scope.parent
        tree.partial |= scope is not None
    return tree.children(node)


def _own_field(w: Walker, node: int) -> int | None:
    """`this->x` is the field, whatever local is called `x`."""
    tree = w.tree
    leaf, receiver = tree.child(node, "field"), w.unwrap(tree.child(node, "argument"))
    if tree.kind(receiver) == "pointer_expression":
        receiver = tree.child(receiver, "argument")
    if leaf is None or tree.kinds[leaf] != "field_identifier" or tree.kind(receiver) != "this":
        return None
    if tree.fields[node] == "function" and not _member(w, w.scope.owner, tree.text(leaf)):
        return None
    _mean_field(w, leaf)
    return leaf


def _mean_field(w: Walker, leaf: int) -> None:
    name, owner = w.tree.text(leaf), w.scope.owner
    w.meanings[leaf] = _member(w, owner, name) or owner.declare(name)


def _qualified(w: Walker, node: int) -> int | None:
    """`A::x` is a variable only where this source declares it."""
    if w.tree.source.startswith(b"std::", w.tree.starts[node]):
        return None
    qualifiers, leaf = _path(w.tree, node)
    if leaf is None or w.tree.kinds[leaf] != "identifier" or not (scope := _find(w, qualifiers)):
        return None
    if not (variable := _member(w, scope, w.tree.text(leaf))):
        return None
    w.meanings[leaf] = variable
    return leaf


def _field_access(w: Walker, node: int) -> Steps | None:
    kinds = w.tree.kinds
    if w.tree.children(node) and kinds[node + 1] in ("this", "parenthesized_expression"):
        return _access(w, node)
    return w.tree.children(node)


def _access(w: Walker, node: int) -> Steps | None:
    tree = w.tree
    if tree.fields[node] in ("type", "name") or (leaf := w.variable_leaf(node)) is None:
        return tree.children(node)
    w.use(leaf)
    return None


# Functions


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    name = c.declarators(tree, tree.child(node, "declarator"))[-1:]
    with _home(w, node, _path(tree, name[0])[0] if name else []):
        yield c.function(w, node, _template_parameters(w, node))


def _initialisers(w: Walker, node: int) -> Steps:
    """A constructor's list. Fields are initialised in the order of their declarations."""
    tree, owner = w.tree, w.scope.owner
    order = (
        {name: place for place, name in enumerate(owner.names)}
        if tree.kinds[owner.node] in _CLASSES.split()
        else {}
    )
    for part in sorted(
        tree.parts(node), key=lambda part: order.get(tree.spelling(tree.find(part, "field_identifier")), -1)
    ):
        value = yield from w.reading(tree.find_all(part, "argument_list", "initializer_list"))
        leaf = tree.find(part, "field_identifier")
        # Any other name is that of a class. Where the fields are declared elsewhere, its capital tells.
        if leaf is not None and (tree.text(leaf) in order or not (order or tree.text(leaf)[0].isupper())):
            _mean_field(w, leaf)
            w.assign(leaf, value)
        else:
            w.flow.call()


def _lambda(w: Walker, node: int) -> Steps:
    tree = w.tree
    captures = tree.child(node, "captures")
    copied: dict[str, bool] = {}
    own: list[tuple[int | None, Value]] = []
    for capture in tree.parts(captures):
        if tree.kinds[capture] == "lambda_capture_initializer":
            own.append((tree.child(capture, "left"), (yield from w.evaluate(tree.child(capture, "right")))))
        elif tree.kinds[leaf := tree.child(capture, "pattern") or capture] == "identifier":
            copied[tree.text(leaf)] = tree.kinds[capture - 1] != "&"
            w.use(leaf)
    by_default = tree.spelling(tree.find(captures, "lambda_default_capture")) == "="
    owner, copies_object = w.scope.owner, tree.find(captures, "*") is not None

    def copies(variable: Variable) -> bool:
        """Globals and statics are never copied, and fields only by `*this`."""
        is_undeclared = variable.scope == owner.node and variable.function == 0
        if copies_object and owner.parent and (is_undeclared or _member(w, owner, variable.name) is variable):
            return (variable.scope, variable.name) not in w.notes.get("statics", ())
        return copied.get(variable.name, by_default and variable.function != 0)

    with w.function(node) as closure:
        closure.copies = copies if by_default or copies_object or any(copied.values()) else None
        for name, value in own:
            yield w.bind(
                name, value, lambda w, leaf, value: w.declare(leaf, value, start=tree.ends[captures or leaf])
            )
        _hide_by_types(w, tree.child(node, "template_parameters"))
        yield c.parameters(w, tree.child(node, "declarator"))
        yield c.statements(w, tree.child(node, "body"))


def _outputs(w: Walker) -> dict[str, set[int]]:
    """By a function's name, the places at which all its declarations take a reference that is not `const`."""
    if "outputs" not in w.notes:
        tree, found = w.tree, dict[str, set[int]]()
        for node in tree.of_kind("function_declarator"):
            has_reference = tree.source.find(b"&", tree.starts[node], tree.ends[node]) >= 0
            parameters = tree.parts(tree.child(node, "parameters")) if has_reference else []
            places = {place for place, each in enumerate(parameters) if _is_assignable(tree, each)}
            name = tree.spelling(tree.child(node, "declarator")).rpartition(":")[2]
            if name:
                found[name] = found.get(name, places) & places
        w.notes["outputs"] = found
    return w.notes["outputs"]


def _is_assignable(tree: SyntaxTree, parameter: int) -> bool:
    reference = tree.find(parameter, "reference_declarator", "abstract_reference_declarator")
    return (
        reference is not None
        and tree.operator(reference) == "&"
        and tree.find(parameter, "type_qualifier") is None
    )


def _call(w: Walker, node: int) -> Steps:
    tree = w.tree
    if tree.children(node) and tree.kinds[node + 1].endswith("identifier"):
        name = tree.text(node + 1)
        declared, last = {} if name.startswith("std::") else _outputs(w), name.rpartition(":")[2]
        if places := declared.get(last, _OUTPUTS.get(last)):
            return _call_by_reference(w, node, places)
    elif places := _outputs(w).get(tree.spelling(tree.child(tree.child(node, "function"), "field"))):
        return _call_by_reference(w, node, places)
    return c.call(w, node)


def _call_by_reference(w: Walker, node: int, places: set[int]) -> Steps:
    """The variables that it passes at these places may be assigned to."""
    tree = w.tree
    value = yield from w.reading(c.call(w, node))
    for place, argument in enumerate(tree.parts(tree.child(node, "arguments"))):
        if place in places and (leaf := w.variable_leaf(argument)) is not None:
            w.assign(leaf, value, Role.MAY_DEFINE)


def _tie(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    if _full_path(w.tree, w.tree.child(node, "function")) not in (["tie"], ["std", "tie"]):
        return (node,)
    return variables.unpack(w, w.tree.child(node, "arguments") or node, value, define)


def _update(w: Walker, node: int) -> Steps:
    """The grammar reads `++x = v` as `++(x = v)`."""
    inner = w.tree.child(node, "argument")
    if inner is not None and w.tree.kinds[inner] == "assignment_expression" and w.tree.operator(inner) == "=":
        leaf = w.variable_leaf(w.unwrap(w.tree.child(inner, "left")))
        if leaf is not None:
            w.use(leaf)
    return variables.update(w, node)


def _binary(w: Walker, node: int) -> Steps:
    """`cin >> a >> b` assigns, unless the input fails."""
    tree, stream, targets = w.tree, node, []
    while len(children := tree.children(stream)) == 3 and tree.kinds[children[1]] == ">>":
        stream = children[0]
        targets.append(children[2])
    if not targets:
        return branches.binary(w, node)
    return _extraction(w, stream, targets[::-1]) if _is_input(w, stream) else [stream, *targets[::-1]]


def _is_input(w: Walker, node: int) -> bool:
    name = _full_path(w.tree, node)[-1] if w.tree.kinds[node].endswith("identifier") else ""
    if "streams" not in w.notes:
        tree = w.tree
        types = (each for each, role in enumerate(tree.fields) if role == "type")
        declared = (
            each for each in types if _INPUT_STREAM.fullmatch(tree.source, tree.starts[each], tree.ends[each])
        )
        chains = (
            c.declarators(tree, each)
            for kind in declared
            for each in tree.parts(tree.parents[kind], "declarator")
        )
        w.notes["streams"] = {"cin": [], "wcin": []}
        for chain in chains:
            w.notes["streams"].setdefault(tree.text(chain[-1]), []).append(chain[-1])
    if (leaves := w.notes["streams"].get(name)) is None:
        return False
    scope = w.scope
    while scope.parent and name not in scope.names:
        scope = scope.parent
    # A local of this name is a stream only if its own scope declares one.
    inside = w.tree.subtree(scope.node)
    return not scope.function or bisect_left(leaves, inside.start) < bisect_left(leaves, inside.stop)


def _extraction(w: Walker, stream: int, targets: list[int]) -> Steps:
    value = yield from w.reading(stream)
    for target in targets:
        leaf = w.variable_leaf(target)
        if leaf is None:
            yield target
        else:
            w.assign(leaf, value, Role.MAY_DEFINE)


# Statements


def _scoped_if_it_declares(handler: Handler) -> Handler:
    scoped = loops.in_scope(handler)

    def handle(w: Walker, node: int) -> Steps | None:
        declares = w.tree.find(w.tree.child(node, "condition"), "init_statement", "declaration") is not None
        return (scoped if declares else handler)(w, node)

    return handle


def _if(w: Walker, node: int) -> Steps:
    tree = w.tree
    header = tree.child(node, "condition")
    yield tree.child(header, "initializer")
    arms = (branches.statements(w, tree.parts(node, role)) for role in ("consequence", "alternative"))
    yield branches.either(w, node, tree.child(header, "value") or header, *arms)


def _range_for(w: Walker, node: int) -> Steps:
    tree = w.tree
    yield tree.child(node, "initializer")
    items = yield from w.reading(tree.child(node, "right"))

    def iteration() -> Steps:
        with w.scoped(node):
            yield c.declaration(w, node, given=items)
            yield branches.statements(w, tree.parts(node, "body"))

    yield loops.each(w, node, None, iteration())


def _catch(w: Walker, node: int) -> Steps:
    return c.parameters(w, node), w.tree.child(node, "body")


def _new(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str:
    return tree.spelling(tree.child(node, "type")) + " *"


def _cast(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    callee = tree.child(node, "function")
    if _bare_name(tree, callee) not in ("static_cast", "dynamic_cast", "reinterpret_cast", "const_cast"):
        return None
    return tree.spelling(tree.child(callee, "arguments"))[1:-1].strip()


_C = c.RULES
RULES = replace(
    _C,
    targets_first=False,
    containers=_C.containers | words("declaration_list attributed_statement"),
    parentheses=_C.parentheses | {"condition_clause"},
    paths={"field_expression": _own_field, "qualified_identifier": _qualified},
    handlers={
        **_C.handlers,
        **by_kind(
            {
                """raw_string_literal destructor_name namespace_alias_definition concept_definition
                requires_clause requires_expression template_parameter_list""": variables.ignore,
                "decltype noexcept static_assert_declaration": c.unevaluated,
                "field_declaration": c.declaration,
                _CLASSES: _class,
                "enum_specifier": _enum,
                "namespace_definition": _namespace,
                "using_declaration": _using,
                "alias_declaration": _alias,
                "template_declaration": _template,
                "field_expression": _field_access,
                "qualified_identifier": _access,
                "function_definition": _function,
                "field_initializer_list": _initialisers,
                "lambda_expression": _lambda,
                "call_expression": _call,
                "new_expression delete_expression co_await_expression co_yield_statement": variables.call,
                "binary_expression": _binary,
                "update_expression": _update,
                "attributed_statement": lambda w, node: branches.statements(w, w.tree.parts(node)[-1:]),
                "if_statement": _scoped_if_it_declares(_if),
                "switch_statement": _scoped_if_it_declares(_C.handlers["switch_statement"]),
                "while_statement": _scoped_if_it_declares(loops.while_statement),
                "for_range_loop": loops.in_scope(_range_for),
                "co_return_statement": loops.return_statement,
                "throw_statement throw_expression": exceptions.throw,
                "try_statement": exceptions.try_statement(
                    lambda w, node: (w.tree.find(node, "field_initializer_list"), w.tree.child(node, "body"))
                ),
                "catch_clause": loops.in_scope(_catch),
            }
        ),
    },
    targets={"call_expression": _tie},
    literals={**_C.literals, "new_expression": _new, "call_expression": _cast},
)


def _definition(tree: SyntaxTree, node: int) -> int | None:
    """A function begins with its `template` or `friend`."""
    if tree.kinds[node] != "function_definition":
        return None
    while tree.kinds[tree.parents[node]] in ("template_declaration", "friend_declaration"):
        node = tree.parents[node]
    return node


def _function_in(tree: SyntaxTree, node: int) -> int:
    while tree.kinds[node] in ("template_declaration", "friend_declaration") and tree.parts(node):
        node = tree.parts(node)[-1]
    return node


def _name(tree: SyntaxTree, node: int) -> str:
    """With its qualifiers, as in `Stack::push`."""
    declarator = tree.child(_function_in(tree, node), "declarator")
    chain = c.declarators(tree, declarator)
    name = tree.spelling(chain[0 if tree.kind(declarator) == "operator_cast" else -1]) if chain else ""
    return re.sub(r"(?<!operator)\s*\(.*", "", name)


def _is_static(tree: SyntaxTree, declaration: int) -> bool:
    return "static" in map(
        tree.text, tree.find_all(_function_in(tree, declaration), "storage_class_specifier")
    )


OUTLINE = replace(
    c.OUTLINE,
    functions=frozenset(),
    definition=_definition,
    name=_name,
    directives=("clang-format", "cppcheck-"),
)
NAMING = Naming(
    unrenamable_under=words("qualified_identifier"), members=words("field_declaration"), is_static=_is_static
)
VOCABULARY = c.VOCABULARY | Vocabulary(
    keywords=words(
        """alignas alignof bool catch class co_await co_return co_yield concept const_cast consteval constexpr
        constinit decltype delete dynamic_cast explicit export false final friend mutable namespace new
        noexcept nullptr operator override private protected public reinterpret_cast requires static_assert
        static_cast template this thread_local throw true try typeid typename using virtual"""
    ),
    literal_text=words("raw_string_content raw_string_delimiter"),
    bracketing=words(
        "template_argument_list template_parameter_list trailing_return_type lambda_capture_specifier"
    ),
    name_holders=words("using_declaration destructor_name"),
    types=words("template_argument_list"),
    units=grouped(
        {
            "param": "optional_parameter_declaration variadic_parameter_declaration",
            "block": "field_declaration_list",
            "class": "class_specifier",
            "new": "new_expression",
            "for": "for_range_loop",
            "name": "qualified_identifier",
        }
    ),
    wrappers=words("condition_clause init_statement access_specifier"),
    groups=words("subscript_argument_list"),
)
