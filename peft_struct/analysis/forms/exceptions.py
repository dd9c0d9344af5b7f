"""`throw`, `try`, `catch` and `finally`."""

from collections.abc import Callable, Sequence

from peft_struct.analysis.rules import Handler, Step, Steps
from peft_struct.analysis.walker import Walker


def throw(w: Walker, node: int) -> Steps:
    yield w.tree.children(node)
    w.flow.throw()


def diverging(w: Walker, step: Step) -> Steps:
    """Run `step`, which never comes back."""
    yield step
    w.flow.throw()


def with_cleanup(w: Walker, node: int, body: Step, cleanup: Step) -> Steps:
    """Run `cleanup`, whose node is `node`, however `body` ends."""
    w.flow.open_cleanup(node)
    yield body
    pending = w.flow.begin_finally()
    yield cleanup
    w.flow.end_finally(pending)


def with_handlers(w: Walker, node: int, body: Step, handlers: Sequence[Step], orelse: Step = None) -> Steps:
    flow = w.flow
    if not handlers:
        yield body, orelse
        return
    caught, after = flow.new_block(), flow.new_block()
    outer = flow.catcher, flow.handler
    first = flow.enter(flow.new_block())
    flow.catcher = flow.handler = caught
    flow.may_raise()
    yield body
    flow.catcher, flow.handler = outer

    # The body runs whenever the `try` does, so the choice of a handler is placed at its end.
    last = flow.block
    while last is not first and not (last.live and (last.branches or last is flow.block)):
        last = flow.blocks[last.index - 1]
    last.branches.append(caught)
    if last.construct is None:
        last.construct = node
    flow.enter(flow.new_block())
    yield orelse
    flow.link(after)

    flow.start(caught)
    flow.may_raise()
    entries = [flow.new_block() for _ in handlers]
    flow.branch(node, *entries)
    flow.retries.append(first)
    for entry, handler in zip(entries, handlers, strict=True):
        flow.start(entry)
        yield handler
        flow.link(after)
    flow.retries.pop()
    flow.start(after)


def attempt(
    w: Walker, node: int, body: Step, handlers: Sequence[Step], cleanup: int | None, orelse: Step = None
) -> Steps:
    if cleanup is None:
        return with_handlers(w, node, body, handlers, orelse)

    def guarded() -> Steps:
        w.flow.may_raise()
        yield with_handlers(w, node, body, handlers, orelse)

    return with_cleanup(w, cleanup, guarded(), (cleanup,))


def try_statement(
    body: Callable[[Walker, int], Step] = lambda w, node: w.tree.child(node, "body"),
) -> Handler:
    def handle(w: Walker, node: int) -> Steps:
        tree = w.tree
        handlers = tree.find_all(node, "catch_clause", "except_clause")
        cleanup, orelse = tree.find(node, "finally_clause"), tree.find(node, "else_clause")
        return attempt(w, node, body(w, node), handlers, cleanup, orelse)

    return handle
