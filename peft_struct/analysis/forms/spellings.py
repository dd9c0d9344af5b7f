"""Names that a language takes for one although they are spelled differently."""

from collections.abc import Callable

from peft_struct.analysis.rules import Handler, Steps
from peft_struct.analysis.walker import Walker


def whole_source(
    may_differ: Callable[[bytes], bool], normal_form: Callable[[str], str], then: Handler = Walker.sequence
) -> Handler:
    """For a tree's root. Names bind by their text, so a source that spells one in two ways is partial."""

    def handle(w: Walker, node: int) -> Steps | None:
        tree = w.tree
        if may_differ(tree.source):
            names = {tree.text(leaf) for leaf in tree.leaves if tree.kinds[leaf] in w.rules.names}
            tree.partial |= len({*map(normal_form, names)}) < len(names)
        return then(w, node)

    return handle
