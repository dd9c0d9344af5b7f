"""Python: a name assigned anywhere in a function is local to all of it."""

import re
import tokenize
import unicodedata
from collections.abc import Mapping
from io import BytesIO

import tree_sitter_python

from peft_struct.analysis.comments import DocForm
from peft_struct.analysis.forms import assertions, branches, exceptions, loops, spellings, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.mends.python import respell
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Docstrings, Outline
from peft_struct.analysis.rules import Handler, Rules, Step, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Occurrence, Role, ScopeKind, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import by_suffix
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker


def _encoding(source: bytes) -> str:
    """The one that the coding line declares."""
    try:
        return tokenize.detect_encoding(BytesIO(source).readline)[0].removesuffix("-sig")
    except SyntaxError:  # decoding names the line, which this error does not
        return "utf-8"


GRAMMAR = Grammar(
    tree_sitter_python.language,
    extensions=(".py", ".pyi", ".pyw"),
    documentation=DocForm(
        '"""', "", '"""', ((r"\\", r"\\\\"), (r'"(?="|$)', r'\\"')), '"""{}"""', is_inside=True
    ),
    aliases=("py", "python3"),
    identifiers=frozenset({"identifier"}),
    atoms=frozenset({"string_content"}),
    line_comment="#",
    has_braces=False,
    is_indented=True,
    encoding=_encoding,
    respell=respell,
)


_COMPREHENSIONS = "list_comprehension set_comprehension dictionary_comprehension generator_expression"
_OPEN_ENDED = words("conditional_expression lambda")
_CONSUMERS = words("call argument_list for_statement for_in_clause")
_CONSTRUCTORS = words("bool bytearray bytes complex dict float frozenset int list object range set str tuple")
_SWALLOWS_EXCEPTIONS = re.compile(r"(?:\w+\.)*(?:suppress|raises|assertRaises\w*)\(")


def _locate(w: Walker, occurrence: Occurrence) -> None:
    if occurrence.role is Role.USE:
        return
    tree, scope, start = w.tree, w.scope.host, 0
    if tree.kinds[tree.parents[occurrence.leaf]] == "named_expression":
        while scope.parent and tree.kinds[scope.node] in _COMPREHENSIONS.split():
            scope = scope.parent.host
    if scope.kind is ScopeKind.CLASS:
        # Until a class assigns a name, as in `x = x`, it reads the global one.
        source = occurrence.value.node
        start = max(tree.starts[occurrence.leaf], 0 if source is None else tree.ends[source])
        if scope.function and occurrence.name not in scope.names and occurrence.name not in scope.outer_names:
            scope.expose(occurrence.name, w.root.declare(occurrence.name), end=start)
            scope.declare(occurrence.name, start, fresh=True)
    if occurrence.name not in scope.outer_names:
        occurrence.variable = scope.declare(occurrence.name, start)


def _global(w: Walker, node: int) -> None:
    for leaf in w.tree.find_all(node, "identifier"):
        variable = w.root.declare(w.tree.text(leaf))
        w.scope.expose(variable.name, variable)
        w.assign(leaf, role=Role.MENTION)


def _nonlocal(w: Walker, node: int) -> None:
    for leaf in w.tree.find_all(node, "identifier"):
        w.scope.outer_names |= {w.tree.text(leaf)}
        w.assign(leaf, role=Role.MENTION)


def _assignment(w: Walker, node: int) -> Steps:
    tree = w.tree
    annotation = tree.child(node, "type")
    targets, source = [tree.child(node, "left")], tree.child(node, "right")
    while tree.kind(source) == "assignment":
        targets.append(tree.child(source, "left"))
        source = tree.child(source, "right")
    value = yield from w.evaluate(source)
    for target in targets:
        if annotation is not None and target is not None and tree.kinds[target] == "identifier":
            _annotate(w, target, value.typed(_annotation(tree, node)), defines=source is not None)
        else:
            yield w.bind(target, value, Walker.assign)
    yield annotation


def _annotation(tree: SyntaxTree, node: int) -> str:
    text = tree.spelling(tree.child(node, "type"))
    return text[1:-1] if text[:1] in ("'", '"') else text


def _annotate(w: Walker, leaf: int, value: Value, defines: bool = True) -> None:
    w.assign(leaf, value, Role.DEFINE if defines else Role.MENTION)
    variable = w.flow.occurrences[-1].variable
    if variable and variable.type is None:
        variable.type = value.type


def _delete(w: Walker, node: int) -> Steps:
    return variables.unpack(w, node, UNKNOWN, lambda w, leaf, value: w.assign(leaf, role=Role.UNDEFINE))


def _import(w: Walker, node: int) -> None:
    for imported in w.tree.parts(node, "name"):
        for leaf in (w.tree.parts(imported, "alias") or w.tree.parts(imported))[:1]:
            w.assign(leaf)


def _first_name(tree: SyntaxTree, node: int) -> int | None:
    while tree.kinds[node] != "identifier":
        parts = tree.parts(node)
        if not parts:
            return None
        node = parts[0]
    return node


def _type_parameters(w: Walker, node: int | None) -> Steps:
    for parameter in w.tree.parts(node):
        if (leaf := _first_name(w.tree, parameter)) is not None:
            w.declare(leaf, start=0)
        for constrained in w.tree.parts(parameter):
            yield w.tree.parts(constrained)[1:]


def _definition(w: Walker, node: int) -> Steps:
    """A `def` or `class`, which runs and then binds its name."""
    tree = w.tree
    with w.scoped(node):
        yield _type_parameters(w, tree.child(node, "type_parameters"))
        if tree.kinds[node] == "function_definition":
            yield _function(w, node)
        else:
            yield tree.child(node, "superclasses")
            with w.scoped(node, ScopeKind.CLASS, private=True):
                yield tree.child(node, "body")
    for name in tree.parts(node, "name"):
        w.assign(name, Value(node=node))


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    parameters = tree.parts(tree.child(node, "parameters"))
    defaults = []
    for parameter in parameters:
        defaults.append((yield from w.reading(tree.child(parameter, "value"))))
        yield tree.child(parameter, "type")
    yield tree.child(node, "return_type")
    with w.function(node):
        for parameter, default in zip(parameters, defaults, strict=True):
            yield _parameter(w, parameter, default)
        yield tree.child(node, "body"), tree.find(node, "ERROR")


def _parameter(w: Walker, node: int, default: Value) -> Step:
    tree = w.tree
    target = tree.parts(node)[0] if tree.kinds[node].endswith("_parameter") and tree.parts(node) else node
    if tree.kinds[target] == "identifier":
        _annotate(w, target, default.typed(_annotation(tree, node)))
        return None
    collects = {"list_splat_pattern": "tuple", "dictionary_splat_pattern": "dict"}.get(tree.kinds[target])
    if collects:
        return variables.through(declared=collects)(w, target, UNKNOWN, Walker.assign)
    return w.bind(target, UNKNOWN, Walker.assign)


def _type_alias(w: Walker, node: int) -> Steps:
    tree = w.tree
    left = tree.child(node, "left")
    if left is not None and tree.kind(tree.find(left, "identifier", "generic_type")):
        yield w.bind(_first_name(tree, left), UNKNOWN, Walker.assign)
        with w.function(node, ScopeKind.BLOCK):
            yield _type_parameters(w, tree.find(tree.find(left, "generic_type"), "type_parameter"))
            yield tree.child(node, "right")
    else:
        # The grammar also reads `type(x).y = z` this way.
        yield tree.child(node, "right"), left


def _comprehension(w: Walker, node: int) -> Steps:
    tree = w.tree
    clauses = tree.find_all(node, "for_in_clause", "if_clause")
    outermost = yield from w.reading(tree.parts(clauses[0], "right") if clauses else None)

    def run(position: int) -> Steps:
        if position == len(clauses):
            yield tree.child(node, "body")
            return
        clause = clauses[position]
        if tree.kinds[clause] == "if_clause":
            yield branches.either(w, clause, next(iter(tree.parts(clause)), None), run(position + 1), None)
            return
        items = (yield from w.reading(tree.parts(clause, "right"))) if position else outermost
        target = variables.bind(w, tree.child(clause, "left"), items, Walker.assign)
        yield loops.each(w, clause, target, run(position + 1))

    with w.scoped(node, ScopeKind.FUNCTION):
        if tree.kinds[node] != "generator_expression" or tree.kinds[tree.parents[node]] in _CONSUMERS:
            yield run(0)
            return
        # A generator that is kept reads its variables later, as a closure does.
        reads = (yield from w.reading(run(0))).reads
        with w.function(node):
            for read in reads:
                if read.scope is w.scope.parent and read.name not in read.scope.names:
                    w.use(read.leaf)


def _for(w: Walker, node: int) -> Steps:
    tree = w.tree
    items = yield from w.reading(tree.child(node, "right"))
    target = variables.bind(w, tree.child(node, "left"), items, Walker.assign)
    yield loops.each(w, node, target, tree.child(node, "body"), orelse=tree.child(node, "alternative"))


def _with(w: Walker, node: int) -> Steps:
    tree = w.tree
    items = tree.parts(tree.find(node, "with_clause"))
    yield items
    body = tree.child(node, "body")
    swallows = any(_SWALLOWS_EXCEPTIONS.match(tree.text(item)) for item in items)
    yield exceptions.with_handlers(w, node, body, [None] if swallows else [])
    w.flow.call()


def _alias(tree: SyntaxTree, node: int | None) -> int | None:
    """The target of an expression's `as`. In `a if b else c as d`, the grammar gives it to `c` alone."""
    while tree.kind(node) in _OPEN_ENDED and (parts := tree.parts(node)):
        node = parts[-1]
    return tree.child(node, "alias")


def _as(w: Walker, node: int) -> Steps:
    is_misplaced = w.tree.kinds[w.tree.parents[node]] in _OPEN_ENDED
    return w.tree.parts(node)[:1] if is_misplaced else _aliased(w, node, w.tree.parts(node)[:1])


def _aliased(w: Walker, node: int, source: Step) -> Steps:
    value = yield from w.reading(source)
    yield w.bind(_alias(w.tree, node), value, Walker.assign)


def _open_ended(handler: Handler) -> Handler:
    """The same form, followed by any `as` that it has swallowed."""

    def handle(w: Walker, node: int) -> Steps | None:
        is_whole = w.tree.kinds[w.tree.parents[node]] in ("with_item", "parenthesized_expression", "tuple")
        return _aliased(w, node, handler(w, node)) if is_whole else handler(w, node)

    return handle


def _try(w: Walker, node: int) -> Steps | None:
    tree = w.tree
    clauses = tree.find_all(node, "except_clause")
    if len(clauses) < 2 or tree.find(clauses[0], "*") is None:
        return exceptions.try_statement()(w, node)
    cleanup, orelse = tree.find(node, "finally_clause"), tree.find(node, "else_clause")
    handler = _except_group(w, node, clauses)
    return exceptions.attempt(w, node, tree.child(node, "body"), [handler], cleanup, orelse)


def _except_group(w: Walker, node: int, clauses: list[int]) -> Steps:
    """One or more of the `except*` clauses run, in order, and one that raises does not stop the rest."""
    flow = w.flow
    entries = [flow.new_block() for _ in clauses]

    def clause(position: int) -> Steps:
        after = flow.new_block()
        if position:
            flow.branch(node, entries[position], after)
        else:
            flow.branch(node, *entries)
        flow.start(entries[position])
        yield clauses[position]
        flow.enter(after)

    def rest(position: int) -> Steps:
        if position == len(clauses) - 1:
            yield clause(position)
        else:
            yield exceptions.with_cleanup(w, clauses[position + 1], clause(position), rest(position + 1))

    yield rest(0)


def _except(w: Walker, node: int) -> Steps:
    tree = w.tree
    caught, body = tree.child(node, "value"), tree.find(node, "block")
    name = tree.find(_alias(tree, caught), "identifier")
    if name is None:
        yield tree.parts(node, "value"), body
        return
    classes = tree.parts(caught)[0] if tree.kind(caught) == "as_pattern" else caught
    yield classes
    single = tree.kind(classes) in ("identifier", "attribute") and tree.find(node, "*") is None
    w.assign(name, UNKNOWN.typed(tree.spelling(classes) if single else None))

    def forget() -> Steps:
        w.assign(name, role=Role.UNDEFINE)
        yield None

    yield exceptions.with_cleanup(w, node, body, forget())


def _assert(w: Walker, node: int) -> Steps:
    parts = w.tree.parts(node)
    fails = (
        parts and w.tree.kinds[parts[0]] in ("false", "integer") and w.tree.text(parts[0]) in ("False", "0")
    )
    return exceptions.throw(w, node) if fails else assertions.assertion(w, node)


def _conditional(w: Walker, node: int) -> Steps:
    tree, parts = w.tree, w.tree.parts(node)
    if len(parts) != 3:
        yield parts
    elif tree.kinds[parts[0]] == "named_expression":
        # The grammar reads `x := a if c else b` as `(x := a) if c else b`.
        value = yield from w.reading(
            branches.either(w, node, parts[1], tree.child(parts[0], "value"), parts[2])
        )
        yield w.bind(tree.child(parts[0], "name"), value, Walker.assign)
    else:
        yield branches.either(w, node, parts[1], parts[0], parts[2])


def _walrus(w: Walker, node: int) -> Steps:
    return variables.store(w, w.tree.child(node, "name"), w.tree.child(node, "value"), Walker.assign)


def _interpolation(w: Walker, node: int) -> Steps:
    """The grammar takes the `:=` of `f"{a:=9}"` for an assignment, and the format after it for code."""
    tree, expression = w.tree, w.tree.child(node, "expression")
    if expression is None or tree.kinds[expression] != "named_expression":
        yield tree.children(node)
        return
    w.use(tree.children(expression)[0])
    pending = tree.parts(expression, "value")
    while pending:
        part = pending.pop()
        if tree.kinds[part] == "set":  # a field within the format
            yield part
        else:
            pending += tree.parts(part)


def _comparison(w: Walker, node: int) -> Steps:
    """In `a < b < c`, `c` is evaluated only if `a < b`."""
    parts = w.tree.parts(node)
    if len(parts) < 3:
        return parts
    return [parts[:2], *(branches.optional(w, node, part) for part in parts[2:])]


def _match(w: Walker, node: int) -> Steps:
    tree = w.tree
    subject = yield from w.reading(tree.parts(node, "subject"))
    arms = []
    for case in tree.parts(tree.child(node, "body")):
        patterns = tree.find_all(case, "case_pattern")
        compared, captured = _pattern_names(tree, patterns)
        guard = next(iter(tree.parts(tree.child(case, "guard"))), None)
        certain = len(patterns) == 1 and tree.find(case, ",") is None and _irrefutable(tree, patterns[0])
        bind = _capture(w, captured, subject)
        arms.append(Arm(case, tree.child(case, "consequence"), compared, bind, guard, certain))
    yield branches.switch(w, node, arms)


def _pattern_names(tree: SyntaxTree, patterns: list[int]) -> tuple[list[int], list[int]]:
    """The names that the patterns compare with, and those that they capture."""
    compared, captured = [], []
    pending = patterns[::-1]
    while pending:
        node = pending.pop()
        kind, parts = tree.kinds[node], tree.parts(node)
        if kind == "identifier":
            captured.append(node)
        elif kind == "dotted_name" and (len(parts) > 1 or tree.kinds[tree.parents[node]] == "class_pattern"):
            compared += parts[:1]
        else:
            pending += reversed(parts[1:] if kind == "keyword_pattern" else parts)
    return compared, captured


def _irrefutable(tree: SyntaxTree, node: int) -> bool:
    while True:
        kind, children, parts = tree.kinds[node], tree.children(node), tree.parts(node)
        if kind in ("case_pattern", "union_pattern") and children:
            node = children[-1]
        elif parts and (kind == "as_pattern" or (kind == "tuple_pattern" and tree.find(node, ",") is None)):
            node = parts[0]
        else:
            return kind == "_" or (kind == "dotted_name" and len(parts) == 1)


def _capture(w: Walker, leaves: list[int], subject: Value) -> Steps:
    seen = set()
    for leaf in leaves:
        # A name that comes twice is in two alternatives, either of which may be the one that matched.
        w.assign(leaf, subject, Role.MAY_DEFINE if w.tree.text(leaf) in seen else Role.DEFINE)
        seen.add(w.tree.text(leaf))
    yield None


def _constructed(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    callee = tree.child(node, "function")
    if callee is None or tree.kinds[callee] != "identifier":
        return None
    variable = meanings.get(callee)
    if variable is None or not variable.definitions:
        return tree.text(callee) if tree.text(callee) in _CONSTRUCTORS else None
    classes = all(tree.kinds[tree.parents[leaf]] == "class_definition" for leaf in variable.definitions)
    return variable.name if classes else None


def _string(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    prefix = re.match(rb"[a-z]*", tree.source[tree.starts[node] : tree.starts[node] + 2].lower())
    return None if not prefix or b"t" in prefix[0] else "bytes" if b"b" in prefix[0] else "str"


RULES = Rules(
    names=words("identifier"),
    other_names=words("attribute name"),
    doubtful=lambda tree, leaf: tree.fields[leaf] == "function" or tree.kinds[tree.parents[leaf]] == "type",
    locate=_locate,
    targets_first=False,
    containers=words("module block else_clause finally_clause"),
    logic=words("boolean_operator not_operator"),
    tuples=words("expression_list tuple list"),
    splats=words("list_splat list_splat_pattern"),
    handlers=by_kind(
        {
            "module": spellings.whole_source(
                lambda source: not source.isascii(), lambda name: unicodedata.normalize("NFKC", name)
            ),
            "assignment": _assignment,
            "augmented_assignment": variables.assignment,
            "named_expression": _walrus,
            "interpolation format_expression": _interpolation,
            "comparison_operator": _comparison,
            "as_pattern": _as,
            "delete_statement": _delete,
            "global_statement": _global,
            "nonlocal_statement": _nonlocal,
            "import_statement import_from_statement future_import_statement": _import,
            "function_definition class_definition": _definition,
            "lambda": _open_ended(_function),
            "parameters": lambda w, node: (_parameter(w, part, UNKNOWN) for part in w.tree.parts(node)),
            "type_alias_statement": _type_alias,
            "member_type": lambda w, node: w.tree.parts(node)[:1],
            "call await yield": variables.call,
            _COMPREHENSIONS: _comprehension,
            "if_statement": branches.if_statement,
            "conditional_expression": _open_ended(_conditional),
            "boolean_operator": branches.binary,
            "match_statement": _match,
            "while_statement": loops.while_statement,
            "for_statement": _for,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
            "assert_statement": _assert,
            "raise_statement": exceptions.throw,
            "try_statement": _try,
            "except_clause": _except,
            "with_statement": _with,
        }
    ),
    targets=by_kind(
        {
            "pattern_list tuple_pattern list_pattern expression_list tuple list": variables.unpack,
            "list_splat_pattern list_splat": variables.through(declared="list"),
            "as_pattern_target": variables.through(),
        }
    ),
    literals=by_kind(
        {
            "integer": by_suffix("int", j="complex"),
            "float": by_suffix("float", j="complex"),
            "string concatenated_string": _string,
            "true false": "bool",
            "none": "None",
            "list list_comprehension": "list",
            "dictionary dictionary_comprehension": "dict",
            "set set_comprehension": "set",
            "tuple expression_list": "tuple",
            "call": _constructed,
        }
    ),
)

OUTLINE = Outline(
    words("function_definition"),
    docstrings=Docstrings(
        "expression_statement",
        strings=("string", "concatenated_string"),
        blocks=("block", "module"),
        filler="pass",
        text=lambda string: string.lstrip("rRuU").strip("\"'").replace("\\\n", ""),
    ),
)
NAMING = Naming(unrenamable_under=words("dotted_name"))
VOCABULARY = Vocabulary(
    keywords=words(
        """False None True and as assert async await break case class continue def del elif else except
        finally for from global if import in is lambda match nonlocal not or pass raise return try type
        while with yield"""
    ),
    literals=grouped({"null": "none", "ellipsis": "ellipsis"}),
    literal_text=words("string_start string_end"),
    formats=words("format_specifier"),
    operations=words("slice binary_operator"),
    name_holders=words("dotted_name"),
    units=grouped(
        {
            "params": "parameters",
            "param": "typed_parameter default_parameter typed_default_parameter",
            "assign": "augmented_assignment named_expression",
            "index": "subscript",
            "binary": "boolean_operator comparison_operator",
            "unary": "not_operator",
            "name": "dotted_name",
            "items": "pattern_list",
            "FIELD": "attribute",
        }
    ),
    wrappers=words("dotted_name with_item with_clause as_pattern_target case_pattern"),
)
