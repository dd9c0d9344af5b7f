"""Conditions, `if`, conditional and short-circuit operators, and `switch`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from peft_struct.analysis.control_flow import Block, Breakable
from peft_struct.analysis.rules import Step, Steps
from peft_struct.analysis.walker import Walker

_AND, _OR, _NOT = ("&&", "and"), ("||", "or"), ("!", "not")
_SHORT_CIRCUITS = frozenset((*_AND, *_OR, "??"))


def condition(w: Walker, node: int | None, construct: int, yes: Block, no: Block) -> Steps:
    """Evaluate `node` and branch on it. In `a && (x = f())`, `yes` is reached only with `x` assigned."""
    node = w.unwrap(node)
    if node is not None and w.tree.kinds[node] in w.rules.logic:
        operator, operands = w.tree.operator(node), w.tree.parts(node)
        if operator in _NOT and len(operands) == 1:
            yield condition(w, operands[0], construct, no, yes)
            return
        if operator in _AND + _OR and len(operands) >= 2:
            for operand in operands[:-1]:
                later = w.flow.new_block()
                yield condition(w, operand, construct, *((later, no) if operator in _AND else (yes, later)))
                w.flow.start(later)
            yield condition(w, operands[-1], construct, yes, no)
            return
    yield node
    w.flow.branch(construct, yes, no)


def optional(w: Walker, construct: int, step: Step) -> Steps:
    """Run `step`, or not."""
    taken, after = w.flow.new_block(), w.flow.new_block()
    w.flow.branch(construct, taken, after)
    w.flow.start(taken)
    yield step
    w.flow.enter(after)


def either(w: Walker, construct: int, test: int | None, consequence: Step, alternative: Step) -> Steps:
    yes, no, after = w.flow.new_block(), w.flow.new_block(), w.flow.new_block()
    yield condition(w, test, construct, yes, no)
    w.flow.start(yes)
    yield consequence
    w.flow.link(after)
    w.flow.start(no)
    yield alternative
    w.flow.enter(after)


def statements(w: Walker, nodes: Iterable[int | None]) -> Steps:
    return map(w.statement, nodes)


def if_statement(w: Walker, node: int) -> Steps:
    """An `if` whose `elif` and `else` clauses may be its own children or each other's."""
    tree = w.tree
    clauses = [node, *tree.parts(node, "alternative")]
    after = w.flow.new_block()
    for clause in clauses:
        if clause != node:
            if tree.kinds[clause] not in ("elif_clause", "else_if_clause"):
                yield w.statement(clause)
                break
            w.statement(clause)
        yes, no = w.flow.new_block(), w.flow.new_block()
        yield condition(w, tree.child(clause, "condition"), clause, yes, no)
        w.flow.start(yes)
        yield statements(w, tree.parts(clause, "consequence", "body", None))
        w.flow.link(after)
        w.flow.start(no)
    w.flow.enter(after)


def ternary(w: Walker, node: int) -> Steps:
    tree = w.tree
    consequence = tree.parts(node, "consequence", "body")
    return either(w, node, tree.child(node, "condition"), consequence, tree.child(node, "alternative"))


def binary(w: Walker, node: int) -> Steps:
    operator = w.tree.operator(node)
    if operator not in _SHORT_CIRCUITS:
        return w.tree.children(node)
    operands = w.tree.parts(node)
    if len(operands) == 2:
        if operator == "??":
            return operands[0], optional(w, node, operands[1])
        if operator in _AND:
            return either(w, node, operands[0], operands[1], None)
        if operator in _OR:
            return either(w, node, operands[0], None, operands[1])
    return operands


class Arm(NamedTuple):
    """One case of a switch. It runs `test`; then, if that matched, `bind`, the `guard` and the `body`."""

    node: int
    body: Step
    test: Step = None
    bind: Step = None
    guard: int | None = None
    certain: bool = False
    """Whether the test always matches."""
    default: bool = False
    """Whether it is taken when no other is, wherever it stands."""
    falls: bool = False
    """Whether it goes on into the next arm."""
    negated_guard: bool = False


def switch(
    w: Walker,
    node: int,
    arms: Sequence[Arm],
    *,
    breakable: bool = False,
    exhaustive: bool = False,
    scoped: bool = False,
) -> Steps:
    """Try the arms in order. An `exhaustive` switch never ends without taking one."""
    flow = w.flow
    after = flow.new_block()
    if breakable:
        flow.breakables.append(Breakable(after, flow.breakables[-1].again if flow.breakables else None))
    default: Block | None = None
    fallen: Block | None = None

    def run(arm: Arm) -> Steps:
        nonlocal default, fallen
        body, miss = flow.new_block(), flow.new_block()
        if arm.default and not default:
            default = body
            body.live = flow.block.live
            flow.link(miss)
        else:
            yield arm.test
            matched = flow.new_block()
            flow.branch(node, *([matched] if arm.certain else [matched, miss]))
            flow.start(matched)
            yield arm.bind
            if arm.guard is None:
                flow.link(body)
            else:
                yield condition(w, arm.guard, node, *((miss, body) if arm.negated_guard else (body, miss)))
        if fallen:
            flow.link(body, fallen)
        flow.start(body)
        yield arm.body
        fallen = flow.block if arm.falls else None
        if not fallen:
            flow.link(after)
        flow.start(miss)

    for arm in arms:
        if scoped:
            with w.scoped(arm.node):
                yield run(arm)
        else:
            yield run(arm)
    if fallen:
        flow.link(after, fallen)
    if exhaustive and not default:
        flow.may_raise()
        flow.block.branches.append(after)
    else:
        flow.link(default or after)
    if breakable:
        flow.breakables.pop()
    flow.start(after)
