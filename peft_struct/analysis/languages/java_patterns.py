"""Where the variables of Java's patterns are in scope, which follows the flow of control."""

from collections.abc import Iterator

from peft_struct.analysis.rules import words
from peft_struct.analysis.scopes import Scope
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.walker import Walker

_JUMPS = words("return_statement throw_statement break_statement continue_statement yield_statement")
_BREAKABLE = words("while_statement do_statement for_statement enhanced_for_statement switch_expression")
_ENDING_AS_THEIR_LAST_PART = words(
    "block synchronized_statement catch_clause switch_rule switch_block_statement_group"
)


def matched_regions(w: Walker, node: int) -> Iterator[tuple[Scope, int, int]]:
    """Where a pattern is known to have matched, and its variables are therefore in scope (JLS 6.3.1)."""
    tree, when = w.tree, True
    while True:
        parent = tree.parents[node]
        kind, operator = tree.kinds[parent], tree.operator(parent)
        if kind == "unary_expression" and operator == "!":
            when = not when
        elif kind == "binary_expression" and operator == ("&&" if when else "||"):
            yield w.scope, tree.ends[node], tree.ends[parent]
        elif kind != "parenthesized_expression":
            break
        node = parent
    if kind == "guard" and when:
        yield w.scope, tree.ends[node], tree.ends[tree.parents[tree.parents[parent]]]
    if tree.fields[node] != "condition":
        return
    for part in tree.parts(parent, *(("consequence", "body", "update") if when else ("alternative",))):
        if kind != "do_statement":
            yield w.scope, tree.starts[part], tree.ends[part]
    if kind == "if_statement":
        outlives = _always_jumps(tree, tree.child(parent, "alternative" if when else "consequence"))
    else:
        outlives = not when and kind.endswith("_statement") and not _is_left_by_break(tree, parent)
    if outlives:
        scope = w.scope.parent if w.scope.node == parent and w.scope.parent else w.scope
        while tree.kinds[tree.parents[parent]] == "labeled_statement" and not _is_left_by_break(tree, parent):
            parent = tree.parents[parent]
        yield scope, tree.ends[parent], tree.ends[tree.parents[parent]]


def _always_jumps(tree: SyntaxTree, statement: int | None) -> bool:
    """Whether a statement cannot complete normally (JLS 14.22)."""
    pending = [statement]
    while pending:
        node = pending.pop()
        kind, parts = tree.kind(node), tree.parts(node)
        if kind in _JUMPS:
            continue
        if node is None or not parts:
            return False
        if kind in _ENDING_AS_THEIR_LAST_PART:
            pending.append(parts[-1])
        elif kind == "if_statement":
            pending += [tree.child(node, "consequence"), tree.child(node, "alternative")]
        elif kind.startswith("try"):
            cleanup = tree.parts(tree.find(tree.find(node, "finally_clause"), "block"))
            if not cleanup or tree.kinds[cleanup[-1]] not in _JUMPS:
                pending += tree.find_all(node, "block", "catch_clause")
        elif kind not in (*_BREAKABLE, "labeled_statement") or _is_left_by_break(
            tree, node, only_for_itself=True
        ):
            return False
        elif kind == "switch_expression":
            cases = tree.parts(tree.child(node, "body"))
            if not is_exhaustive(tree, cases):
                return False
            pending += [case for case in cases if tree.kinds[case] == "switch_rule" or case == cases[-1]]
        elif kind == "enhanced_for_statement":
            return False
        elif kind == "labeled_statement":
            pending.append(parts[-1])
        elif tree.spelling(tree.child(node, "condition")).strip("( )") not in ("true", ""):
            pending.append(tree.child(node, "body") if kind == "do_statement" else None)
    return True


def is_exhaustive(tree: SyntaxTree, cases: list[int]) -> bool:
    """Whether a switch statement must take a case: it has a default, or the compiler checks that it does."""
    labels = (label for case in cases for label in tree.find_all(case, "switch_label"))
    return any(tree.find(label, "default", "pattern", "null_literal") is not None for label in labels)


def _is_left_by_break(tree: SyntaxTree, statement: int, only_for_itself: bool = False) -> bool:
    """Whether a `break` in a statement leads to the end of it or, unless `only_for_itself`, further."""
    own_label = tree.spelling(tree.find(statement, "identifier"))
    pending = [
        (part, tree.kinds[statement] in _BREAKABLE, frozenset[str]()) for part in tree.parts(statement)
    ]
    while pending:
        node, is_nearest, inner_labels = pending.pop()
        kind, label = tree.kinds[node], tree.spelling(tree.find(node, "identifier"))
        if kind == "break_statement":
            leaves = label == own_label if only_for_itself else label not in inner_labels
            if leaves if label else is_nearest:
                return True
        inner_labels |= {label} if kind == "labeled_statement" else set()
        pending += [(part, is_nearest and kind not in _BREAKABLE, inner_labels) for part in tree.parts(node)]
    return False
