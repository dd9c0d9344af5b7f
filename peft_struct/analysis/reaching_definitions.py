"""Reaching definitions on any graph of blocks, by iteration to a fixed point."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import Any

from peft_struct.analysis.limits import check_edges

USE, DEFINE, ADD, KILL = range(4)
"""`DEFINE` replaces the definitions that hold; `ADD` joins them."""

# An operation, the variable it acts on, and what to report it as.
Operation = tuple[int, Hashable, Any]

# Definitions are bits, solved this many at a time, or memory would grow as blocks times definitions.
BATCH = 4096


def reaching_definitions(
    successors: Sequence[Sequence[int]], blocks: Sequence[Sequence[Operation]]
) -> list[tuple[Any, Any]]:
    """Each (definition, use) such that some path leads from the one to the other without a redefinition."""
    pairs: list[tuple[Any, Any]] = []
    exposed: defaultdict[Hashable, list[tuple[int, Any]]] = defaultdict(list)
    sources: defaultdict[Hashable, dict[Any, list[int]]] = defaultdict(dict)
    killers: defaultdict[Hashable, list[int]] = defaultdict(list)
    for block, operations in enumerate(blocks):
        if not operations:
            continue
        local: dict[Hashable, list[Any]] = {}
        killed = set()
        for operation, variable, item in operations:
            if operation == USE:
                if variable in local:
                    pairs += [(definition, item) for definition in local[variable]]
                    check_edges(len(pairs))
                if variable not in killed:
                    exposed[variable].append((block, item))
            elif operation == ADD:
                local.setdefault(variable, []).append(item)
            else:
                local[variable] = [item] if operation == DEFINE else []
                if variable not in killed:
                    killed.add(variable)
                    killers[variable].append(block)
        for variable, definitions in local.items():
            for definition in definitions:
                sources[variable].setdefault(definition, []).append(block)

    for batch in _batches({variable: list(sources[variable]) for variable in exposed if variable in sources}):
        generated, survivors = [0] * len(blocks), [-1] * len(blocks)
        for variable, offset, definitions in batch:
            others = ~(((1 << len(definitions)) - 1) << offset)
            for block in killers[variable]:
                survivors[block] &= others
            for bit, definition in enumerate(definitions, offset):
                for block in sources[variable][definition]:
                    generated[block] |= 1 << bit
        reaching = _solve(successors, generated, survivors)
        for variable, offset, definitions in batch:
            mask = (1 << len(definitions)) - 1
            found = [(reaching[block] >> offset & mask, use) for block, use in exposed[variable]]
            check_edges(len(pairs) + sum(bits.bit_count() for bits, _ in found))
            for bits, use in found:
                while bits:
                    bit = bits.bit_length() - 1
                    bits ^= 1 << bit
                    pairs.append((definitions[bit], use))
    return pairs


def _batches(definitions: dict[Hashable, list[Any]]) -> Iterator[list[tuple[Hashable, int, list[Any]]]]:
    """Runs of (variable, first bit, definitions)."""
    batch: list[tuple[Hashable, int, list[Any]]] = []
    size = 0
    for variable, items in definitions.items():
        for start in range(0, len(items), BATCH):
            run = items[start : start + BATCH]
            if size + len(run) > BATCH:
                yield batch
                batch, size = [], 0
            batch.append((variable, size, run))
            size += len(run)
    if batch:
        yield batch


def _solve(successors: Sequence[Sequence[int]], generated: list[int], survivors: list[int]) -> list[int]:
    """The definitions that reach the start of each block.

    A sweep visits a block at most once. Sweeps down the source carry definitions into nested loops and
    sweeps up carry them out, so their number does not grow with the depth of the nest.
    """
    reaching = [0] * len(successors)
    pending = {block for block, bits in enumerate(generated) if bits}
    direction = 1
    while pending:
        queue = [block * direction for block in pending]
        heapify(queue)
        queued, visited, pending = pending, set(), set()
        while queue:
            block = heappop(queue) * direction
            visited.add(block)
            leaving = reaching[block] & survivors[block] | generated[block]
            for successor in successors[block]:
                merged = reaching[successor] | leaving
                if merged != reaching[successor]:
                    reaching[successor] = merged
                    if successor in visited:
                        pending.add(successor)
                    elif successor not in queued:
                        queued.add(successor)
                        heappush(queue, successor * direction)
        direction = -direction
    return reaching
