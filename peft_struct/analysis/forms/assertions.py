"""An assertion's message."""

from peft_struct.analysis.rules import Steps
from peft_struct.analysis.walker import Walker


def assertion(w: Walker, node: int) -> Steps:
    """The message runs only on the way to an exception, which like other implicit ones governs nothing."""
    flow, parts = w.flow, w.tree.parts(node)
    yield parts[:1]
    if len(parts) > 1:
        failing, after = flow.new_block(), flow.new_block()
        flow.block.successors.append(failing)
        failing.live = flow.block.live
        flow.link(after)
        flow.start(failing)
        yield parts[1:]
        flow.throw()
        flow.start(after)
