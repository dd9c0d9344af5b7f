"""The two graph algorithms, on arbitrary graphs, against their definitions."""

import random

import pytest

from peft_struct.analysis import reaching_definitions as solver
from peft_struct.analysis.control_dependence import post_dominators


def random_graph(generator, size):
    """Every block has a path to the last."""
    return [
        [generator.randrange(block + 1, size), *generator.sample(range(size), generator.randrange(3))]
        for block in range(size - 1)
    ] + [[]]


def reachable(successors, starts, blocked):
    seen, pending = set(), list(starts)
    while pending:
        block = pending.pop()
        if block not in seen:
            seen.add(block)
            pending += [] if block in blocked else successors[block]
    return seen


def test_post_dominators_lie_on_every_path_to_the_end():
    for seed in range(200):
        successors = random_graph(random.Random(seed), 12)
        above = post_dominators(successors, 11)
        for block in range(11):
            chain = [above[block]]
            while chain[-1] != 11:
                chain.append(above[chain[-1]])
            unavoidable = {other for other in range(11) if 11 not in reachable(successors, [block], {other})}
            assert set(chain) == unavoidable - {block} | {11}


def test_an_endless_loop_is_given_a_way_out():
    assert post_dominators([[1], [2], [1], []], 3) == [1, 2, 3, 3]


@pytest.mark.parametrize("batch", [2, solver.BATCH])
def test_a_definition_reaches_along_paths_with_no_other(batch, monkeypatch):
    monkeypatch.setattr(solver, "BATCH", batch)
    for seed in range(200):
        generator = random.Random(seed)
        successors = random_graph(generator, 16)
        kinds = [solver.USE, solver.USE, solver.DEFINE, solver.ADD, solver.KILL]
        steps = [(generator.choice(kinds), generator.choice("xy"), block) for block in range(16)]
        expected = set()
        for kind, variable, block in steps:
            if kind in (solver.DEFINE, solver.ADD):
                killers = {
                    at
                    for kind, name, at in steps
                    if name == variable and kind in (solver.DEFINE, solver.KILL)
                }
                reached = reachable(successors, successors[block], killers)
                expected |= {(block, at) for at in reached if steps[at][:2] == (solver.USE, variable)}
        assert set(solver.reaching_definitions(successors, [[step] for step in steps])) == expected
