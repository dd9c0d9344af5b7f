"""The three targets of CAPS. docs/caps.md states their formats."""

from collections.abc import Iterable

from caps_pretrain.targets.dependencies import dependencies, dependency_lists, remove_dependencies
from caps_pretrain.targets.program import Program
from caps_pretrain.targets.sememes import sememes
from caps_pretrain.targets.token_types import token_types
from peft_struct.analysis import parse
from peft_struct.errors import InputError

__all__ = [
    "DEPENDENCY_LISTS",
    "OBJECTIVES",
    "TARGETS",
    "TARGET_VERSION",
    "annotate",
    "annotate_all",
    "dependency_lists",
    "remove_dependencies",
    "resolve_objective",
    "targets_of",
]

# Raise this whenever some code gets another target: corpora and checkpoints record it.
TARGET_VERSION = 1
OBJECTIVES = ("token-types", "sememes", "dependencies")
DEPENDENCY_LISTS = "dependency-lists"  # not the paper's, and in no corpus: it follows from `dependencies`
TARGETS = (*OBJECTIVES, DEPENDENCY_LISTS)


def resolve_objective(name: str, choices: Iterable[str] = TARGETS) -> str:
    objective = str(name).strip().lower().replace("_", "-")
    if objective not in choices:
        raise InputError(f"unknown objective {name!r}; choose from {', '.join(choices)}")
    return objective


def annotate(code: str, language: str, objective: str, *, abstract_names: bool = False) -> str:
    """The target of one objective for a file, a function or a few statements.

    `abstract_names` leaves the names of variables out of `sememes`. The other targets always keep them.
    """
    return _target(Program(parse(code, language)), resolve_objective(objective), abstract_names)


def annotate_all(code: str, language: str, *, abstract_names: bool = False) -> dict[str, str]:
    """The target of each of the paper's objectives, from one parse and one analysis."""
    return targets_of(Program(parse(code, language)), abstract_names=abstract_names)


def targets_of(program: Program, *, abstract_names: bool) -> dict[str, str]:
    return {objective: _target(program, objective, abstract_names) for objective in OBJECTIVES}


def _target(program: Program, objective: str, abstract_names: bool) -> str:
    if objective == "sememes":
        return sememes(program, abstract_names)
    if objective == DEPENDENCY_LISTS:
        return dependency_lists(dependencies(program))
    return token_types(program) if objective == "token-types" else dependencies(program)
