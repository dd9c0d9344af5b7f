"""Def-use pairs: within each function, and between functions that share a variable.

A closure may run at any time after it is created. So it sees the definitions that hold at its creation and
those made later, and its own assignments may take effect in any later call. To follow this, creating a
closure is treated as defining a token, which reaches the later definitions and uses of what it captures.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from peft_struct.analysis.control_flow import CALL, Function
from peft_struct.analysis.limits import check_edges
from peft_struct.analysis.reaching_definitions import ADD, DEFINE, KILL, USE, Operation, reaching_definitions
from peft_struct.analysis.scopes import Occurrence, Role, Scope, Variable

Pair = tuple[Occurrence, Occurrence]
Capture = tuple[Function, Variable]


class _Outside(Enum):
    """Stands for the definitions that other functions make."""

    ENTRY = auto()
    CALL = auto()


class _Sharing:
    """Which functions touch variables that they do not own.

    A variable's *carrier* is the outermost function that holds the use and does not own the variable:
    the closure whose creation the owner sees.
    """

    def __init__(self, functions: Sequence[Function]) -> None:
        self.carriers: dict[Capture, Function] = {}
        self.borrowed: defaultdict[Function, list[Variable]] = defaultdict(list)
        self.read_by: defaultdict[Function, dict[Variable, None]] = defaultdict(dict)
        self.written_by: defaultdict[Function, dict[Variable, list[Occurrence]]] = defaultdict(dict)
        self.read: set[Variable] = set()
        self.writers: dict[Variable, dict[Function, list[Occurrence]]] = {}
        self.defined_by_owner: set[Variable] = set()
        self.kept: defaultdict[Capture, list[Occurrence]] = defaultdict(list)
        """What a closure assigns to its copy of a variable, which its next call sees."""
        chain: list[Function] = []
        any_copies = any(function.copies for function in functions)
        for function in functions:
            chain[function.depth :] = [function]
            unseen = None
            for occurrence in function.occurrences:
                variable, role = occurrence.variable, occurrence.role
                if variable is None or role in (Role.MENTION, Role.UNDEFINE):
                    continue
                if variable.function == function.number:
                    if role is not Role.USE:
                        self.defined_by_owner.add(variable)
                    continue
                carrier = chain[functions[variable.function].depth + 1]
                if role is Role.USE:
                    if (function, variable) not in self.carriers:
                        self.carriers[function, variable] = carrier
                        self.borrowed[function].append(variable)
                        self.read_by[carrier][variable] = None
                        self.read.add(variable)
                    continue
                unseen = _unseen(function) if unseen is None else unseen
                if occurrence in unseen:
                    continue
                if any_copies and any(
                    each.copies and each.copies(variable) for each in chain[carrier.depth :]
                ):
                    self.kept[function, variable].append(occurrence)
                else:
                    self.written_by[carrier].setdefault(variable, []).append(occurrence)
                    self.writers.setdefault(variable, {}).setdefault(function, []).append(occurrence)


def def_use_pairs(
    functions: Sequence[Function], bare_names_call: bool
) -> tuple[list[Pair], list[Occurrence]]:
    """The pairs, and the uses that may also see a value which is set outside this source."""
    sharing = _Sharing(functions)
    pairs: list[Pair] = []
    open_uses = []
    offered: defaultdict[Capture, list[Occurrence]] = defaultdict(list)
    # Functions are in preorder, so an owner has made its offers before its closures are reached.
    for function in functions:
        if not function.occurrences and function not in sharing.borrowed:
            continue
        operations = _operations(function, sharing, bare_names_call)
        successors = [[successor.index for successor in block.successors] for block in function.blocks]
        outside: dict[Occurrence, bool] = {}
        created: list[tuple[Function, Occurrence]] = []
        for source, target in reaching_definitions(successors, operations):
            if type(source) is Occurrence:
                if type(target) is Occurrence:
                    pairs.append((source, target))
                else:
                    offered[target].append(source)
            elif type(target) is not Occurrence:
                if type(source) is Function:
                    offered[target] += sharing.written_by[source][target[1]]
            elif type(source) is not Function:
                outside[target] = outside.get(target, False) or source is _Outside.ENTRY
            elif target.role is Role.USE:
                created.append((source, target))
            elif target.variable:
                offered[source, target.variable].append(target)

        check_edges(len(pairs))
        for closure, use in created:
            if use in outside and use.variable:
                pairs += [(definition, use) for definition in sharing.written_by[closure][use.variable]]
                check_edges(len(pairs))
        for use, from_entry in outside.items():
            variable = use.variable
            if variable is None or variable.function == function.number:
                continue
            if from_entry:
                pairs += [
                    (definition, use)
                    for definition in offered[sharing.carriers[function, variable], variable]
                ]
                pairs += [(definition, use) for definition in sharing.kept.get((function, variable), ())]
            if variable not in sharing.defined_by_owner and from_entry:
                open_uses.append(use)
            comes_back = from_entry and variable in sharing.defined_by_owner
            carrier = sharing.carriers[function, variable]
            is_sealed = variable.function and _is_snapshot(carrier, variable)
            for writer, definitions in sharing.writers.get(variable, {}).items():
                if (writer is not function or comes_back) and not (
                    is_sealed and definitions[0] not in sharing.written_by[carrier].get(variable, ())
                ):
                    pairs += [(definition, use) for definition in definitions]
            check_edges(len(pairs))
    return pairs, open_uses


def _is_snapshot(closure: Function, variable: Variable) -> bool:
    """Whether it sees only the value that the variable has when it is created."""
    return closure.captures_values or bool(closure.copies and closure.copies(variable))


def _operations(function: Function, sharing: _Sharing, bare_names_call: bool) -> list[list[Operation]]:
    read, writers = sharing.read, sharing.writers
    volatile = _volatile(function, sharing)
    blocks = []
    for block in function.blocks:
        operations: list[Operation] = []
        blocks.append(operations)
        if block is function.entry:
            operations += [(ADD, variable, _Outside.ENTRY) for variable in sharing.borrowed.get(function, ())]
        # The volatile variables that no call has been seen to touch since they were defined in this block.
        fresh = volatile
        for event in block.events:
            if type(event) is Occurrence:
                variable, role = event.variable, event.role
                if variable is None:
                    if not bare_names_call:
                        continue
                    event = CALL
                elif role is Role.USE:
                    operations.append((USE, variable, event))
                    if variable in writers and variable.function == function.number:
                        operations.append((USE, (variable, "writers"), event))
                elif role is Role.UNDEFINE:
                    operations.append((KILL, variable, None))
                elif role is not Role.MENTION:
                    operations.append((DEFINE if role is Role.DEFINE else ADD, variable, event))
                    if variable in read and variable.function == function.number:
                        operations.append((USE, (variable, "readers"), event))
                    if variable in volatile and fresh is not volatile:
                        fresh[variable] = None
            elif type(event) is Scope:
                # Each entry to a scope makes new variables, which earlier closures do not see.
                for variable in event.names.values():
                    if variable.scope == event.node and variable.function == function.number:
                        operations.append((KILL, variable, None))
                        if variable in read or variable in writers:
                            operations += [(KILL, (variable, side), None) for side in ("readers", "writers")]
            elif type(event) is Function:
                for variable in sharing.read_by.get(event, ()):
                    operations.append((USE, variable, (event, variable)))
                    if not _is_snapshot(event, variable):
                        operations.append((ADD, (variable, "readers"), event))
                    elif variable.function:
                        operations.append((USE, (variable, "writers"), (event, variable)))
                if not event.deferred:
                    operations += [
                        (ADD, (variable, "writers"), event) for variable in sharing.written_by.get(event, ())
                    ]
            if event is CALL and fresh:
                operations += [(ADD, variable, _Outside.CALL) for variable in fresh]
                fresh = {}
    return blocks


def _volatile(function: Function, sharing: _Sharing) -> dict[Variable, None]:
    """The variables for which a call, in this function, can change what a use sees."""
    if not sharing.writers:
        return {}
    shared = [occurrence for occurrence in function.occurrences if occurrence.variable in sharing.writers]
    assigned = {occurrence.variable for occurrence in shared if occurrence.role is not Role.USE}
    return {
        variable: None
        for occurrence in shared
        if occurrence.role is Role.USE
        and (variable := occurrence.variable)
        and (variable in assigned or variable.function == function.number)
        and any(writer is not function for writer in sharing.writers[variable])
    }


def _unseen(function: Function) -> set[Occurrence]:
    """Definitions that no other function can see: never run, or replaced before any call or branch."""
    unseen = set()
    for block in function.blocks:
        latest: dict[Variable | None, Occurrence] = {}
        for event in block.events:
            if event is CALL:
                latest = {}
            elif type(event) is Occurrence and event.role is Role.DEFINE:
                if not block.live:
                    unseen.add(event)
                elif event.variable in latest:
                    unseen.add(latest[event.variable])
                latest[event.variable] = event
    return unseen
