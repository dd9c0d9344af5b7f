"""Assignments, patterns, calls, functions and classes."""

import re

from peft_struct.analysis.forms.branches import optional
from peft_struct.analysis.rules import Definer, Steps, TargetHandler
from peft_struct.analysis.scopes import UNKNOWN, Occurrence, ScopeKind, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.walker import Walker

_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]")


def ignore(w: Walker, node: int) -> None:
    """For a node that holds no variable."""


def if_declared(w: Walker, leaf: int) -> None:
    """For a name that the grammar takes for a type, unable to know that a variable has it."""
    w.use(leaf, doubtful=True)


def bind(w: Walker, node: int | None, value: Value, define: Definer) -> Steps:
    """`Walker.bind`, put off until the step is run."""
    yield w.bind(node, value, define)


def assignment(w: Walker, node: int) -> Steps:
    tree = w.tree
    left, right, operator = w.unwrap(tree.child(node, "left")), tree.child(node, "right"), tree.operator(node)
    leaf = w.variable_leaf(left)
    if operator in ("||=", "&&=", "??="):
        yield left
        yield optional(w, node, right if leaf is None else store(w, left, right, Walker.assign))
    elif operator != "=":
        old = yield from w.reading(left)
        new = yield from w.reading(right)
        if leaf is not None:
            w.assign(leaf, Value([*old.reads, *new.reads]))
    elif leaf is None and w.rules.targets_first and tree.kind(left) not in w.rules.targets:
        yield left, right
    else:
        value = yield from w.evaluate(right)
        w.results[node] = value.node
        yield w.bind(left, value, Walker.assign)


def store(w: Walker, target: int | None, source: int | None, define: Definer, declared: str = "") -> Steps:
    value = yield from w.evaluate(source)
    yield w.bind(target, value.typed(declared), define)


def update(w: Walker, node: int) -> Steps:
    """`++` and `--`, and any other unary operator that the grammar gives the same kind."""
    operands = w.tree.parts(node)
    value = yield from w.reading(operands)
    if operands and w.tree.operator(node) in ("++", "--"):
        leaf = w.variable_leaf(w.unwrap(operands[0]))
        if leaf is not None:
            w.assign(leaf, value)


def unpack(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    """A pattern that takes a value apart. In `a, b = x, y`, `a` is computed from `x` alone."""
    parts = w.tree.parts(node)
    paired = len(parts) == len(value.items) and not any(
        w.tree.kinds[part] in w.rules.splats for part in parts
    )
    for position, part in enumerate(parts):
        yield w.bind(part, value.items[position] if paired else value.element(), define)


def through(*roles: str | None, declared: str = "") -> TargetHandler:
    """A pattern that hands its value on unchanged to its parts in these fields, or to all."""

    def handle(w: Walker, node: int, value: Value, define: Definer) -> Steps:
        for part in w.tree.parts(node, *roles):
            yield w.bind(part, value.typed(declared) if declared else value, define)

    return handle


def defaulted(name: str, default: str) -> TargetHandler:
    """A parameter or pattern whose default is evaluated only when no value is given."""

    def handle(w: Walker, node: int, value: Value, define: Definer) -> Steps:
        fallback = yield from w.reading(optional(w, node, w.tree.child(node, default)))
        yield w.bind(w.tree.child(node, name), Value([*value.reads, *fallback.reads]), define)

    return handle


def parameters(w: Walker, node: int) -> Steps:
    """A parameter list. It is a form of its own so that it counts even where the function is cut short."""
    for part in w.tree.parts(node):
        yield w.bind(part, UNKNOWN, parameter)


def parameter(w: Walker, leaf: int, value: Value) -> None:
    w.declare(leaf, value, start=0)


def declare_static(w: Walker, leaf: int, value: Value) -> None:
    """A local that is set once, before the program runs, and keeps its value between calls."""
    variable = Variable(w.tree.text(leaf), w.scope.node, function=0)
    w.scope.expose(variable.name, variable, w.tree.starts[leaf])
    w.introduce(leaf, variable, value, hoisted=True)


def call(w: Walker, node: int | None) -> Steps:
    yield w.tree.parts(node)
    w.flow.call()


def function(w: Walker, node: int) -> Steps:
    """A function or lambda whose parts run in source order, in one scope."""
    tree = w.tree
    with w.function(node):
        for part in tree.parts(node):
            role = tree.fields[part]
            if role in ("parameter", "parameters") and tree.kinds[part] in w.rules.names:
                parameter(w, part, UNKNOWN)
            elif role == "body" and tree.kinds[part] in w.rules.containers:
                yield Walker.sequence(w, part)
            elif role != "name":
                yield part


def class_body(w: Walker, node: int, declaration: int | None = None) -> Steps:
    """A class whose fields are variables to its methods. `declaration` has its name, unless `node` does."""
    with w.scoped(node, ScopeKind.CLASS) as scope:
        name = w.tree.spelling(w.tree.child(declaration or node, "name"))
        w.classes[name] = scope
        yield w.tree.child(declaration, "parameters"), w.tree.children(node)
        w.classes.pop(name, None)


def member_access(w: Walker, node: int) -> Steps | None:
    leaf = w.variable_leaf(node)
    if leaf is None or w.tree.fields[node] == "function":
        return w.tree.children(node)
    w.use(leaf)
    return None


def locate_own_field(w: Walker, occurrence: Occurrence) -> None:
    """`this.x`, like `Outer.x`, is the field, whatever local is called `x`."""
    parent = w.tree.parents[occurrence.leaf]
    if w.variable_leaf(parent) == occurrence.leaf and (owner := w.field_owner(parent)):
        occurrence.variable = owner.declare(occurrence.name)


def callee_or_class(tree: SyntaxTree, leaf: int) -> bool:
    """`f` in `f(x)`, and `Math` in `Math.abs(x)`."""
    role = tree.fields[leaf]
    if role in ("object", "expression"):
        return _CLASS_NAME.match(tree.text(leaf)) is not None
    return role in ("function", "constructor")
