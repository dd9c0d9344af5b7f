"""One pass over a syntax tree, in the order of execution, that builds its scopes and control-flow graphs."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise

from peft_struct.analysis.control_flow import Block, Function
from peft_struct.analysis.rules import Definer, Handler, Rules, Step, Steps
from peft_struct.analysis.scopes import (
    END,
    UNKNOWN,
    Occurrence,
    Role,
    Scope,
    ScopeKind,
    Value,
    Variable,
    Window,
)
from peft_struct.analysis.syntax import SyntaxTree

_JUMPS = ("break_statement", "continue_statement", "goto_statement")


class Walker:
    def __init__(self, tree: SyntaxTree, rules: Rules) -> None:
        self.tree = tree
        self.rules = rules
        self.flow = Function(0, None)
        """The function being built."""
        self.functions = [self.flow]
        self.root = self.scope = Scope(0, None, ScopeKind.FUNCTION, 0)
        self.statement_scopes: dict[int, Scope] = {}
        self.classes: dict[str, Scope] = {}
        """The classes around the code being walked, by name."""
        self.results: dict[int, int | None] = {}
        """For an assignment, the expression whose value it passes on."""
        self.meanings: dict[int, Variable] = {}
        """The variables of the names that are not looked up in their scope, as in `A::x`."""
        self.notes: dict = {}
        """What a language works out once for the whole tree."""

    def walk(self) -> None:
        kinds, named, child_lists = self.tree.kinds, self.tree.named, self.tree.child_lists
        handlers = _handlers(self.rules)
        waiting: list[Iterator[Step]] = [iter((0,))]
        while waiting:
            for step in waiting[-1]:
                if isinstance(step, int):
                    if not named[step]:
                        continue
                    handler = handlers.get(kinds[step])
                    step = handler(self, step) if handler else child_lists[step]
                if step:
                    waiting.append(iter(step))
                    break
            else:
                waiting.pop()
        self.flow.finish()

    # Statements

    def sequence(self, node: int | None) -> Steps:
        return map(self.statement, self.tree.parts(node))

    def fragments(self, node: int) -> Steps:
        """What the parser could not fit together: whole statements, among loose tokens such as `x = f(`."""
        kinds, reads = self.tree.kinds, self.flow.reads
        target, first = None, 0
        for child, following in pairwise([*self.tree.children(node), 0]):
            whole = kinds[child].endswith(("_statement", "_declaration", "_definition"))
            assigns = kinds[child] in self.rules.names and kinds[following] in ("=", ":=")
            if target is not None and (whole or assigns or kinds[child] == ";"):
                self.assign(target, Value(reads[first:]))
                target = None
            if assigns:
                target, first = child, len(reads)
            else:
                yield self.statement(child) if whole else child
        if target is not None:
            self.assign(target, Value(reads[first:]))

    def statement(self, node: int | None) -> int | None:
        """Note that `node`, which is visited next, is a statement, unless it only holds some."""
        tree = self.tree
        if node is not None and tree.named[node] and tree.kinds[node] not in self.rules.containers:
            if self.flow.catcher and tree.parts(node) and tree.kinds[node] not in _JUMPS:
                self.flow.may_raise()
            self.mark(node)
        return node

    def mark(self, node: int) -> None:
        self.flow.statements.append((node, self.flow.block))
        self.statement_scopes[node] = self.scope

    # Scopes

    @contextmanager
    def scoped(
        self, node: int, kind: ScopeKind = ScopeKind.BLOCK, opaque: bool = False, private: bool = False
    ) -> Iterator[Scope]:
        outer = self.scope
        self.scope = Scope(node, outer, kind, self.flow.number, opaque, private)
        self.flow.block.events.append(self.scope)
        yield self.scope
        self.scope = outer

    def narrow(self) -> None:
        """Give the rest of this block a scope of its own."""
        self.scope = Scope(self.scope.node, self.scope, ScopeKind.BLOCK, self.flow.number)
        self.flow.block.events.append(self.scope)

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Go back into a scope, as a method that is defined outside its class does."""
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    @contextmanager
    def function(
        self, node: int, kind: ScopeKind = ScopeKind.FUNCTION, opaque: bool = False
    ) -> Iterator[Function]:
        outer, outer_scope = self.flow, self.scope
        self.flow = Function(len(self.functions), outer)
        self.functions.append(self.flow)
        outer.block.events.append(self.flow)
        self.scope = Scope(node, outer_scope, kind, self.flow.number, opaque)
        yield self.flow
        self.flow.finish()
        self.flow, self.scope = outer, outer_scope

    # Names

    def name(self, leaf: int) -> None:
        if self.tree.fields[leaf] not in self.rules.other_names:
            self.use(leaf)

    def use(self, leaf: int, name: str | None = None, doubtful: bool = False) -> None:
        flow = self.flow
        if flow.catcher:
            flow.may_raise()
        occurrence = Occurrence(leaf, name or self.tree.text(leaf), Role.USE, self.scope)
        occurrence.doubtful = doubtful or self.rules.doubtful(self.tree, leaf)
        flow.reads.append(occurrence)
        self._record(occurrence, flow, flow.block)

    def mention(self, leaf: int) -> None:
        """Name a variable, if one is declared, without reading it."""
        occurrence = Occurrence(leaf, self.tree.text(leaf), Role.MENTION, self.scope, doubtful=True)
        self._record(occurrence, self.flow, self.flow.block)

    def forget(self, node: int, name: str) -> None:
        """End a variable's definitions at a node that assigns to it without naming it."""
        occurrence = Occurrence(node, name, Role.UNDEFINE, self.scope, doubtful=True)
        self.scope.occurrences.append(occurrence)
        self.flow.block.events.append(occurrence)

    def assign(self, leaf: int, value: Value = UNKNOWN, role: Role = Role.DEFINE) -> None:
        """Store into whichever variable the name stands for."""
        self._record(
            Occurrence(leaf, self.tree.text(leaf), role, self.scope, value), self.flow, self.flow.block
        )

    def declare(
        self,
        leaf: int,
        value: Value = UNKNOWN,
        *,
        role: Role = Role.DEFINE,
        start: int | None = None,
        end: int = END,
        fresh: bool = False,
    ) -> Variable:
        """Make a variable in this scope, seen from byte `start`: by default its name on, or a whole class."""
        if start is None:
            start = 0 if self.scope.kind is ScopeKind.CLASS else self.tree.starts[leaf]
        name = self.tree.text(leaf)
        if name == self.rules.blank:
            end = 0
        variable = self.scope.declare(name, start, end, fresh=fresh)
        self.introduce(leaf, variable, value, role)
        return variable

    def shadow(self, leaf: int, start: int = 0) -> None:
        """Declare a name that is no variable, such as a type, so that it hides any outer variable's."""
        name, scope = self.tree.text(leaf), self.scope.parent
        while scope and name not in scope.names:
            scope = scope.parent
        if scope:
            nothing = Variable(name, self.scope.node, self.scope.function)
            self.scope.windows.insert(0, Window(name, nothing, self.scope, start, public=True))

    def introduce(
        self,
        leaf: int,
        variable: Variable,
        value: Value = UNKNOWN,
        role: Role = Role.DEFINE,
        hoisted: bool = False,
    ) -> None:
        """Record a known variable's declaration; if `hoisted`, at the start of the function that owns it."""
        occurrence = Occurrence(leaf, variable.name, role, self.scope, value, variable, declares=True)
        function = self.functions[variable.function] if hoisted else self.flow
        self._record(occurrence, function, function.entry if hoisted else function.block)

    def _record(self, occurrence: Occurrence, function: Function, block: Block) -> None:
        if occurrence.name == self.rules.blank:
            return
        if self.meanings and occurrence.variable is None:
            occurrence.variable = self.meanings.get(occurrence.leaf)
        if occurrence.variable is None and self.rules.locate:
            self.rules.locate(self, occurrence)
        self.scope.occurrences.append(occurrence)
        function.occurrences.append(occurrence)
        block.events.append(occurrence)
        if occurrence.role is not Role.USE:
            function.settled = False

    def variable_leaf(self, node: int | None) -> int | None:
        """The leaf that names a variable, if `node` is a variable and nothing more."""
        tree, own_field = self.tree, self.rules.own_field
        kind = tree.kind(node)
        if kind in self.rules.names:
            return node
        if node is not None and kind in self.rules.paths:
            return self.rules.paths[kind](self, node)
        if not own_field or kind != own_field[0]:
            return None
        leaf = tree.child(node, own_field[2])
        return leaf if self.field_owner(node) and tree.kind(leaf) in self.rules.names else None

    def field_owner(self, access: int | None) -> Scope | None:
        """The class whose field `this.x`, `Outer.this.x` or `Outer.x` is, where that class is around it."""
        tree = self.tree
        assert self.rules.own_field
        kind, receiver_role, name_role = self.rules.own_field
        receiver = tree.child(access, receiver_role)
        if tree.kind(receiver) == "this":
            return self.scope.owner
        if tree.kind(receiver) == kind and tree.kind(tree.child(receiver, name_role)) == "this":
            receiver = tree.child(receiver, receiver_role)
        return self.classes.get(tree.spelling(receiver)) if tree.kind(receiver) in self.rules.names else None

    # Values

    def unwrap(self, node: int | None) -> int | None:
        """The expression inside any parentheses."""
        while self.tree.kind(node) in self.rules.parentheses and len(parts := self.tree.parts(node)) == 1:
            node = parts[0]
        return node

    def reading(self, step: Step) -> Generator[Step, None, Value]:
        """Run `step`, and give the variables that it read."""
        reads = self.flow.reads
        first = len(reads)
        yield step
        return Value(reads[first:])

    def evaluate(self, node: int | None) -> Generator[Step, None, Value]:
        node = self.unwrap(node)
        if node is None:
            return UNKNOWN
        reads, kinds = self.flow.reads, self.tree.kinds
        first, items = len(reads), []
        parts = self.tree.parts(node) if kinds[node] in self.rules.tuples else []
        if parts and not any(kinds[part] in self.rules.splats for part in parts):
            for part in parts:
                item = yield from self.reading(part)
                items.append(Value(item.reads, self.unwrap(part)))
        else:
            yield node
        return Value(reads[first:], self.results.get(node, node), None, items)

    def bind(self, node: int | None, value: Value, define: Definer) -> Step:
        """Hand `value` to the names in a target or pattern. Any other part of it is an expression."""
        node = self.unwrap(node)
        if node is None:
            return None
        leaf = self.variable_leaf(node)
        if leaf is not None:
            define(self, leaf, value)
            return None
        handler = self.rules.targets.get(self.tree.kinds[node])
        return handler(self, node, value, define) if handler and self.tree.named[node] else node


@cache
def _handlers(rules: Rules) -> dict[str, Handler]:
    return {
        **dict.fromkeys(rules.names, Walker.name),
        **dict.fromkeys(rules.containers, Walker.sequence),
        "ERROR": Walker.fragments,
        **rules.handlers,
    }
