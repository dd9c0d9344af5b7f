"""Loops, labels and jumps."""

from peft_struct.analysis.control_flow import Block, Breakable
from peft_struct.analysis.forms.branches import condition, statements
from peft_struct.analysis.rules import Handler, Step, Steps
from peft_struct.analysis.walker import Walker

_TRUTH = {b"true": True, b"1": True, b"false": False, b"0": False}


def _constant(w: Walker, test: int | None) -> bool | None:
    """The value of a loop's condition, where it is missing or a literal."""
    test = w.unwrap(test)
    if test is None:
        return True
    start, end = w.tree.starts[test], w.tree.ends[test]
    return _TRUTH.get(w.tree.source[start:end].lower()) if end - start <= len("false") else None


def _test(w: Walker, node: int, test: int | None, inside: Block, out: Block, until: bool) -> Step:
    constant = _constant(w, test)
    if constant is None:
        return condition(w, test, node, *((out, inside) if until else (inside, out)))
    if constant == until:
        w.flow.link(out)
    else:
        w.flow.branch(node, inside)
        # No definition leaves this way, but the loop still governs its body.
        w.flow.block.branches.append(out)
    return None


def _body(w: Walker, node: int, loop: Breakable, body: Step) -> Steps:
    w.flow.loops[node] = loop
    w.flow.breakables.append(loop)
    yield body
    w.flow.breakables.pop()


def test_first(
    w: Walker,
    node: int,
    test: int | None,
    body: Step,
    *,
    update: Step = None,
    orelse: Step = None,
    until: bool = False,
) -> Steps:
    flow = w.flow
    head, inside, again, out, after = (flow.new_block() for _ in range(5))
    flow.enter(head)
    yield _test(w, node, test, inside, out, until)
    flow.start(inside)
    yield _body(w, node, Breakable(after, again, inside), body)
    flow.enter(again)
    yield update
    flow.link(head)
    flow.start(out)
    yield orelse
    flow.enter(after)


def test_last(w: Walker, node: int, test: int | None, body: Step, *, until: bool = False) -> Steps:
    flow = w.flow
    inside, again, after = (flow.new_block() for _ in range(3))
    flow.enter(inside)
    yield _body(w, node, Breakable(after, again, inside), body)
    flow.enter(again)
    yield _test(w, node, test, inside, after, until)
    flow.start(after)


def each(w: Walker, node: int, bind: Step, body: Step, *, orelse: Step = None) -> Steps:
    """A loop over a collection that has been evaluated."""
    flow = w.flow
    head, inside, restart, out, after = (flow.new_block() for _ in range(5))
    flow.enter(head)
    flow.may_raise()
    flow.branch(node, inside, out)
    flow.start(inside)
    yield bind
    flow.enter(restart)
    yield _body(w, node, Breakable(after, head, restart), body)
    flow.link(head)
    flow.start(out)
    yield orelse
    flow.enter(after)


def while_statement(w: Walker, node: int) -> Steps:
    tree = w.tree
    body, orelse = statements(w, tree.parts(node, "body")), tree.child(node, "alternative")
    return test_first(w, node, tree.child(node, "condition"), body, orelse=orelse)


def do_statement(w: Walker, node: int) -> Steps:
    return test_last(w, node, w.tree.child(node, "condition"), statements(w, w.tree.parts(node, "body")))


def for_statement(w: Walker, node: int, header: int | None = None) -> Steps:
    """`for (start; test; update)`, whose three parts are children of `header` or else of `node`."""
    tree = w.tree
    header = node if header is None else header
    yield tree.parts(header, "init", "initializer", "initialize")
    tests = [test for test in tree.parts(header, "condition") if tree.kinds[test] != "empty_statement"]
    body = statements(w, tree.parts(node, "body"))
    update = tree.parts(header, "update", "increment")
    yield test_first(w, node, tests[0] if tests else None, body, update=update)


def labelled(w: Walker, node: int) -> Steps:
    """A labelled statement. Its kind must be among the `containers`: it begins only after its label."""
    parts = w.tree.parts(node)
    if not parts:
        return
    name, after = w.tree.text(parts[0]), w.flow.new_block()
    w.flow.enter_label(name)
    w.mark(node)
    w.flow.labelled[name] = (parts[-1], after)
    yield statements(w, parts[1:])
    w.flow.enter(after)


def goto(w: Walker, node: int) -> None:
    for label in w.tree.parts(node)[:1]:
        w.flow.jump(w.flow.label(w.tree.text(label)))


def _labelled(w: Walker, node: int) -> tuple[int | None, Block] | None:
    parts = w.tree.parts(node)
    return w.flow.labelled.get(w.tree.text(parts[0])) if parts else None


def break_statement(w: Walker, node: int) -> None:
    if label := _labelled(w, node):
        w.flow.jump(label[1])
    elif w.flow.breakables:
        w.flow.jump(w.flow.breakables[-1].after)


def continue_statement(w: Walker, node: int) -> None:
    flow = w.flow
    statement = label[0] if (label := _labelled(w, node)) else None
    while w.tree.kind(statement) == "labeled_statement" and (inner := w.tree.parts(statement)):
        statement = inner[-1]
    if statement in flow.loops:
        flow.jump(flow.loops[statement].again)
    elif flow.breakables:
        flow.jump(flow.breakables[-1].again)


def return_statement(w: Walker, node: int) -> Steps:
    yield w.tree.children(node)
    w.flow.jump(w.flow.exit)


def in_scope(handler: Handler) -> Handler:
    """The same form, inside a scope of its own."""

    def scoped(w: Walker, node: int) -> Steps:
        with w.scoped(node):
            yield handler(w, node)

    return scoped


block = in_scope(Walker.sequence)
