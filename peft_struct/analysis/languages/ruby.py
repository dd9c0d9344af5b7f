"""Ruby: a local exists from its first assignment in the text, and a block runs inside its call."""

import re
from bisect import bisect_left
from collections.abc import Mapping

import tree_sitter_ruby

from peft_struct.analysis.comments import DocForm
from peft_struct.analysis.control_flow import Breakable
from peft_struct.analysis.forms import branches, exceptions, loops, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.mends import ruby as mends
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Definer, Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Occurrence, Role, Scope, ScopeKind, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

GRAMMAR = Grammar(
    tree_sitter_ruby.language,
    extensions=(".rb", ".rake", ".gemspec"),
    # These would be magic comments.
    documentation=DocForm("", "# ", "", ((r"(?i)(coding|literal|indent|value|rubocop) ?([:=])", r"\1\\\2"),)),
    aliases=("rb",),
    line_comment="#",
    has_braces=False,
    identifiers=frozenset(
        {"identifier", "constant", "instance_variable", "class_variable", "global_variable"}
    ),
    corrections=(mends.corrections, mends.named_groups),
)


_NEVER_RETURN = words("raise fail abort exit exit! throw")
# Methods that keep their block to run later. Any other is taken to run it, or not, before returning.
_KEEPS_BLOCK = words("lambda proc define_method define_singleton_method at_exit trap")
_KEEPS_BLOCK_IN_NEW = words("Proc Thread Fiber Enumerator Hash")
_IMPLICIT_PARAMETERS = words("it _1 _2 _3 _4 _5 _6 _7 _8 _9")
_SPACED_AS_ARGUMENT = re.compile(rb" (?:[/%]|<<)[^\s=]")
_CLAUSES = words("rescue else ensure")


def _locate(w: Walker, occurrence: Occurrence) -> None:
    kind, name, owner = w.tree.kinds[occurrence.leaf], occurrence.name, w.scope.owner
    if kind == "global_variable":
        occurrence.variable = w.root.declare(name, public=True)
    elif kind == "class_variable" or (kind == "constant" and occurrence.role is not Role.USE):
        occurrence.variable = owner.declare(name, public=True)
    elif kind == "instance_variable":
        # Outside its methods, and in `def self.x`, `@a` belongs to the class and not to an instance.
        of_instance = w.tree.kinds[w.scope.host.node] == "method" or owner is w.root
        occurrence.variable = owner.declare(name if of_instance else "self." + name, public=True)
        occurrence.variable.name = name
    elif occurrence.role is not Role.USE:
        w.notes.setdefault((w.scope, name), occurrence.leaf)
    elif name in _IMPLICIT_PARAMETERS and _lists_no_parameters(w) and not _is_local(w, name, occurrence.leaf):
        # No name defines it, and a block within this one has its own.
        variable = Variable(name, w.scope.node, w.scope.function)
        occurrence.variable = w.notes.setdefault((w.scope, name, "implicit"), variable)


def _lists_no_parameters(w: Walker) -> bool:
    """Whether the code being walked is in a block, and that has no parameters written out."""
    holders = w.scope.node, w.tree.child(w.scope.node, "block")
    return w.scope.kind is ScopeKind.BLOCK and not any(w.tree.child(each, "parameters") for each in holders)


def _is_local(w: Walker, name: str, leaf: int) -> bool:
    """Whether the code that has been walked makes `name` a local at `leaf`."""
    scope: Scope | None = w.scope
    while scope and scope.depth >= w.scope.barrier:
        if name in scope.names or w.notes.get((scope, name), leaf) < leaf:
            return True
        scope = scope.parent
    return False


def _identifier(w: Walker, leaf: int) -> None:
    name, role = w.tree.text(leaf), w.tree.fields[leaf]
    w.name(leaf)
    if name in _NEVER_RETURN and role in (None, "body", "right", "handler") and not _is_local(w, name, leaf):
        w.flow.throw()


def _body(w: Walker, node: int) -> Steps:
    """Statements, with any `rescue`, `else` and `ensure` after them."""
    tree = w.tree
    parts = tree.parts(node)
    body = branches.statements(w, [part for part in parts if tree.kinds[part] not in _CLAUSES])
    rescues = [part for part in parts if tree.kinds[part] == "rescue"]
    return exceptions.attempt(w, node, body, rescues, tree.find(node, "ensure"), tree.find(node, "else"))


def _rescue(w: Walker, node: int) -> Steps:
    tree = w.tree
    classes = tree.parts(tree.child(node, "exceptions"))
    yield classes
    single = len(classes) == 1 and tree.kinds[classes[0]] in ("constant", "scope_resolution")
    caught = UNKNOWN.typed(tree.spelling(classes[0]) if single else None)
    yield w.bind(tree.child(node, "variable"), caught, Walker.assign)
    yield tree.child(node, "body")


def _rescue_modifier(w: Walker, node: int) -> Steps:
    return exceptions.with_handlers(w, node, w.tree.child(node, "body"), [w.tree.child(node, "handler")])


def _method(w: Walker, node: int) -> Steps:
    yield w.tree.child(node, "object")
    with w.function(node, opaque=True):
        yield w.tree.child(node, "parameters"), branches.statements(w, w.tree.parts(node, "body"))


def _class(w: Walker, node: int) -> Steps:
    yield w.tree.parts(node, "superclass", "value")
    with w.scoped(node, ScopeKind.CLASS, opaque=True):
        yield w.tree.child(node, "body")


def _closure(w: Walker, node: int, block: int | None) -> Steps:
    with w.function(node, ScopeKind.BLOCK) as function:
        function.breakables.append(Breakable(function.exit, function.exit))
        yield w.tree.child(node, "parameters"), w.tree.parts(block)


def _misread_operator(w: Walker, call: int, method: str, arguments: int) -> None:
    """With `x` a local, `x -1` subtracts. The grammar cannot know, and reads a call."""
    tree = w.tree
    opening = tree.source[tree.starts[arguments] : tree.starts[arguments] + 2]
    if opening[0] in b"-+*&[" or opening == b"::":
        for leaf in tree.parts(call, "method"):
            w.use(leaf)
    elif method in ("and", "or") or (opening[0] in b"/%<?" and _is_local(w, method, call)):
        # What follows was taken for a literal or, at the start of a line, for a new statement.
        tree.partial = True


def _binary(w: Walker, node: int) -> Steps:
    tree, left = w.tree, w.tree.children(node)[0]
    if tree.kinds[left] == "regex" and tree.operator(node) == "=~":
        return _named_groups(w, left, tree.child(node, "right"))
    if tree.kinds[left] == "identifier" and _SPACED_AS_ARGUMENT.match(tree.source, tree.ends[left]):
        # This is an operator only after a local, and the parser had to guess at those.
        tree.partial |= not _is_local(w, tree.text(left), left)
    return branches.binary(w, node)


def _named_groups(w: Walker, regex: int, subject: int | None) -> Steps:
    yield w.tree.find_all(regex, "interpolation")
    value = yield from w.reading(subject)
    for leaf in w.tree.find_all(regex, "identifier"):
        w.assign(leaf, value)


def _assignment(w: Walker, node: int) -> Steps:
    left = w.tree.child(node, "left")
    if w.tree.find(left, "&.") is None:
        return variables.assignment(w, node)
    return left, branches.optional(w, node, w.tree.child(node, "right"))


def _call(w: Walker, node: int) -> Steps:
    tree = w.tree
    receiver, block = tree.child(node, "receiver"), tree.child(node, "block")
    method, arguments = tree.spelling(tree.child(node, "method")), tree.child(node, "arguments")
    if receiver is None and arguments:
        _misread_operator(w, node, method, arguments)
    skippable = arguments is not None and tree.find(node, "&.") is not None
    operands = receiver, branches.optional(w, node, arguments) if skippable else arguments
    if block is None:
        yield operands
    else:
        yield _block(w, node, block, (yield from w.reading(operands)))
    w.flow.call()
    if receiver is None and method in _NEVER_RETURN:
        w.flow.throw()


def _block(w: Walker, call: int, block: int, items: Value) -> Steps:
    tree = w.tree
    receiver, method = tree.child(call, "receiver"), tree.spelling(tree.child(call, "method"))

    def iteration() -> Steps:
        with w.scoped(block):
            yield _parameters(w, tree.child(block, "parameters"), items)
            yield tree.child(block, "body")

    makes = method == "new" and tree.kind(receiver) == "constant" and tree.spelling(receiver)
    if method in _KEEPS_BLOCK or makes in _KEEPS_BLOCK_IN_NEW:
        return _closure(w, call, block)
    if receiver is None and method == "loop":
        return loops.test_first(w, call, None, iteration())
    runs = loops.each(w, call, None, iteration())
    return exceptions.with_handlers(w, call, runs, [None] if receiver is None and method == "catch" else [])


def _parameters(w: Walker, node: int | None, items: Value = UNKNOWN) -> Steps:
    for part in w.tree.parts(node):
        if w.tree.fields[part] == "locals":
            w.declare(part, role=Role.MENTION)
        else:
            yield w.bind(part, items, Walker.declare)


def _if(w: Walker, node: int) -> Steps:
    tree = w.tree
    arms = [
        branches.statements(w, tree.parts(node, *roles))
        for roles in (("consequence", "body"), ("alternative",))
    ]
    if tree.kinds[node].startswith("unless"):
        arms.reverse()
    return branches.either(w, node, tree.child(node, "condition"), *arms)


def _while(w: Walker, node: int) -> Steps:
    tree = w.tree
    body = tree.parts(node, "body")
    loop = loops.test_last if tree.kind(tree.child(node, "body")) == "begin" else loops.test_first
    until = tree.kinds[node].startswith("until")
    return loop(w, node, tree.child(node, "condition"), branches.statements(w, body), until=until)


def _for(w: Walker, node: int) -> Steps:
    items = yield from w.reading(w.tree.child(node, "value"))
    target = variables.bind(w, w.tree.child(node, "pattern"), items, Walker.assign)
    yield loops.each(w, node, target, w.tree.child(node, "body"))


def _jump(w: Walker, node: int) -> Steps:
    yield w.tree.parts(node)
    flow, kind = w.flow, w.tree.kinds[node]
    if kind == "retry":
        flow.jump(flow.retries[-1] if flow.retries else None)
    elif flow.breakables:
        loop = flow.breakables[-1]
        flow.jump({"break": loop.after, "next": loop.again, "redo": loop.restart}[kind])


def _case(w: Walker, node: int) -> Steps:
    tree = w.tree
    subject = yield from w.reading(tree.child(node, "value"))
    arms = []
    for case in tree.parts(node, None, "clauses", "else"):
        pattern, guard = tree.child(case, "pattern"), tree.child(case, "guard")
        if tree.kinds[case] == "else":
            arms.append(Arm(case, case, default=True))
        elif tree.kinds[case] == "when":
            arms.append(Arm(case, tree.child(case, "body"), tree.parts(case, "pattern")))
        elif tree.kinds[case] == "in_clause":
            arms.append(
                Arm(
                    case,
                    tree.child(case, "body"),
                    bind=variables.bind(w, pattern, subject, _capture),
                    guard=tree.child(guard, "condition"),
                    certain=tree.kind(pattern) == "identifier",
                    negated_guard=tree.kind(guard) == "unless_guard",
                )
            )
    yield branches.switch(w, node, arms, exhaustive=tree.kinds[node] == "case_match")


def _match(w: Walker, node: int) -> Steps:
    subject = yield from w.reading(w.tree.child(node, "value"))
    bind = variables.bind(w, w.tree.child(node, "pattern"), subject, _capture)
    in_condition = w.tree.fields[node] == "condition"
    yield bind if w.tree.kinds[node] == "match_pattern" or in_condition else branches.optional(w, node, bind)


def _capture(w: Walker, leaf: int, value: Value) -> None:
    """A pattern captures only into locals. A constant in it is compared with."""
    if w.tree.kinds[leaf] == "constant":
        w.use(leaf)
    else:
        w.assign(leaf, value)


def _keyword_pattern(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    key, pattern = w.tree.child(node, "key"), w.tree.child(node, "value")
    if pattern is None and key is not None and w.tree.kinds[key] == "hash_key_symbol":
        define(w, key, value)
    yield w.bind(pattern, value, define)


def _pair(w: Walker, node: int) -> Steps:
    """`{x:}` stands for `{x: x}`."""
    key = w.tree.find(node, "hash_key_symbol")
    if key is not None and w.tree.child(node, "value") is None:
        w.use(key)
    return w.tree.children(node)


def _heredoc(w: Walker, node: int) -> Steps:
    """A heredoc's text lies after its statement, and is evaluated where the heredoc begins."""
    if "heredocs" not in w.notes:
        ends = [
            [other for other, kind in enumerate(w.tree.kinds) if kind == wanted]
            for wanted in ("heredoc_beginning", "heredoc_body")
        ]
        w.notes["heredocs"] = dict(zip(*ends, strict=False))
        # The grammar gives the text of a heredoc within another to the wrong one.
        w.tree.partial |= any(
            body < inner and w.tree.starts[inner] < w.tree.ends[body]
            for body, inner in zip(ends[1], ends[0][1:], strict=False)
        )
    return w.tree.parts(w.notes["heredocs"].get(node))


def _constructed(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    receiver, method = tree.child(node, "receiver"), tree.spelling(tree.child(node, "method"))
    if method == "new" and tree.kind(receiver) in ("constant", "scope_resolution"):
        return tree.spelling(receiver)
    return "Proc" if receiver is None and method in ("lambda", "proc") else None


RULES = Rules(
    names=words("identifier constant instance_variable class_variable global_variable"),
    other_names=words("name method"),
    doubtful=lambda tree, leaf: True,
    locate=_locate,
    first_assignment_declares=True,
    bare_names_call=True,
    containers=words(
        "program body_statement block_body then else do ensure heredoc_body empty_statement uninterpreted"
    ),
    logic=words("binary unary"),
    parentheses=words("parenthesized_statements"),
    tuples=words("right_assignment_list array"),
    splats=words("splat_argument rest_assignment"),
    handlers=by_kind(
        {
            "alias undef heredoc_body": variables.ignore,
            "identifier": _identifier,
            "variable_reference_pattern": lambda w, node: w.use(w.tree.children(node)[-1]),
            "assignment operator_assignment": _assignment,
            "pair": _pair,
            "heredoc_beginning": _heredoc,
            "call": _call,
            "yield": variables.call,
            "method singleton_method": _method,
            "lambda": lambda w, node: _closure(w, node, w.tree.child(node, "body")),
            "method_parameters lambda_parameters block_parameters": _parameters,
            "class module singleton_class": _class,
            "if elsif unless if_modifier unless_modifier": _if,
            "conditional": branches.ternary,
            "binary": _binary,
            "case case_match": _case,
            "match_pattern test_pattern": _match,
            "while until while_modifier until_modifier": _while,
            "for": _for,
            "break next redo retry": _jump,
            "return": loops.return_statement,
            "begin body_statement": _body,
            "rescue": _rescue,
            "rescue_modifier": _rescue_modifier,
        }
    ),
    targets=by_kind(
        {
            "left_assignment_list destructured_left_assignment destructured_parameter array_pattern "
            "find_pattern hash_pattern": variables.unpack,
            "exception_variable as_pattern alternative_pattern parenthesized_pattern": variables.through(),
            "rest_assignment splat_parameter": variables.through(declared="Array"),
            "hash_splat_parameter": variables.through(declared="Hash"),
            "block_parameter": variables.through(),
            "optional_parameter keyword_parameter": variables.defaulted("name", "value"),
            "keyword_pattern": _keyword_pattern,
        }
    ),
    literals=by_kind(
        {
            "integer": "Integer",
            "float": "Float",
            "rational": "Rational",
            "complex": "Complex",
            "string chained_string heredoc_beginning character": "String",
            "simple_symbol delimited_symbol": "Symbol",
            "array string_array symbol_array right_assignment_list": "Array",
            "hash": "Hash",
            "range": "Range",
            "regex": "Regexp",
            "true": "TrueClass",
            "false": "FalseClass",
            "nil": "NilClass",
            "lambda": "Proc",
            "call": _constructed,
        }
    ),
)


def _signature(tree: SyntaxTree, method: int) -> list[int]:
    """Sorbet's `sig { }` stands between a method and its comment."""
    siblings = tree.children(tree.parents[method])
    before = siblings[: bisect_left(siblings, method)][-1:]
    return [node for node in before if tree.spelling(tree.child(node, "method")) == "sig"]


OUTLINE = Outline(
    words("method singleton_method"), receivers=("object",), directives=("rubocop",), preamble=_signature
)
NAMING = Naming(
    unrenamable_under=words("keyword_parameter"),
    replaceable=words("identifier instance_variable class_variable global_variable constant"),
    field_sigil="@",
    constants=words("constant"),
)
VOCABULARY = Vocabulary(
    keywords=words(
        """BEGIN END __ENCODING__ __FILE__ __LINE__ alias and begin break case class def defined? do else
        elsif end ensure false for if in module next nil not or redo rescue retry return self super then
        true undef unless until when while yield"""
    ),
    literals=grouped(
        {
            "number": "complex rational",
            "string": "heredoc_beginning bare_string subshell",
            "symbol": "simple_symbol delimited_symbol bare_symbol hash_key_symbol",
            "text": "uninterpreted",
        }
    ),
    literal_text=words("heredoc_content"),
    markup=words("string_array symbol_array"),
    open_ended=words("uninterpreted"),
    operations=words("conditional"),
    bracketing=words("block_parameters"),
    value_names=words("instance_variable class_variable global_variable"),
    name_holders=words("setter"),
    units=grouped(
        {
            "function": "singleton_method",
            "lambda": "do_block",
            "params": "method_parameters block_parameters",
            "param": "optional_parameter",
            "block": "body_statement block_body then",
            "assign": "operator_assignment",
            "index": "element_reference",
            "items": "left_assignment_list right_assignment_list",
        }
    ),
    wrappers=words("block_body parenthesized_statements"),
    clauses=words("in_clause rescue"),
)
