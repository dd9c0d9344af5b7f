"""For each use of a variable in a function, the other variables that could stand in its place."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from peft_struct.analysis.fields import Fields, is_value, type_of
from peft_struct.analysis.languages import LANGUAGES, naming_of, rules_of
from peft_struct.analysis.local_variables import RECEIVERS
from peft_struct.analysis.program import Analysis
from peft_struct.analysis.scopes import Variable

_BEFORE_MEMBERS = (".", "->", "?.", "::")
_PACKAGES = frozenset[str]().union(*(naming_of(language).packages for language in LANGUAGES))


@dataclass(eq=False)
class Name:
    """A parameter, a local or a field. `leaves` are all that name it, and `reads` counts its uses."""

    text: str
    type: str | None
    is_field: bool
    leaves: list[int] = field(default_factory=list)
    reads: int = 0


class Use(NamedTuple):
    """`own` is what stands at `leaf`, and `others` what could. Both are places in `Substitutes.names`."""

    leaf: int
    own: int
    others: list[int]


class Substitutes(NamedTuple):
    names: list[Name]
    uses: list[Use]


def substitutes(analysis: Analysis, fields: Fields) -> Substitutes:
    """`analysis` is that of a function alone, and `fields` are what its file declares around it."""
    tree, leaves = analysis.tree, defaultdict(list)
    naming = naming_of(tree.language)
    own = {
        each
        for each in analysis.variables
        if each.function and is_value(analysis, each) and each.name not in RECEIVERS
        if not tree.kinds[each.scope].startswith("class")
    }
    for leaf, number in analysis.bindings.items():
        leaves[analysis.variables[number]].append(leaf)
    before, after = (dict(zip(order[1:], order, strict=False)) for order in (tree.leaves, tree.leaves[::-1]))
    computed = {*analysis.computed_from}

    def is_inherited(variable: Variable) -> bool:
        """Whether a name that nothing declares is a field, and not a class or a builtin."""
        is_class = variable.name[0].isupper() or variable.name in _PACKAGES
        is_class &= tree.kind(after.get(leaves[variable][0])) == "."
        return variable.name[0] == naming.field_sigil or (
            rules_of(tree.language).static_types and not is_class
        )

    def is_ready(variable: Variable, use: int) -> bool:
        """Whether a local has been given a value. That of a comprehension is written after its uses."""
        first, kind = variable.definitions[0], tree.kinds[variable.scope]
        return (first < use and (use, first) not in computed) or kind.endswith(
            ("comprehension", "generator_expression")
        )

    names: list[Name] = []
    places: dict[Variable, int] = {}
    everywhere: dict[str, int] = {}  # the fields that are declared outside this text
    for variable, named in leaves.items():
        is_outside = (not variable.function and not variable.definitions) or variable.name[
            0
        ] == naming.field_sigil
        is_outside |= variable not in own and variable.name in fields
        if is_outside and (variable.name in fields or is_inherited(variable)):
            everywhere[variable.name] = places[variable] = len(names)
        elif variable in own or (not variable.function and is_value(analysis, variable)):
            places[variable] = len(names)
        else:
            continue
        kind = fields.get(variable.name) if is_outside else type_of(analysis, variable)
        names.append(Name(variable.name, kind, variable not in own, named, len(variable.uses)))
    for text in (each for each in fields if each not in everywhere):
        everywhere[text] = len(names)
        names.append(Name(text, fields[text], True))

    reads = [(leaf, place) for each, place in places.items() for leaf in {*each.uses} - {*each.definitions}]
    for leaf in tree.leaves:
        # Without its file, the analysis takes `Items` in `Items.Add(x)` for a class, and so Ruby's constants.
        may_be_class = tree.kind(after.get(leaf)) == "." or tree.kinds[leaf] in naming.constants
        if may_be_class and leaf not in analysis.bindings and tree.text(leaf) in fields:
            reads.append((leaf, everywhere[tree.text(leaf)]))
            names[reads[-1][1]].leaves.append(leaf)

    uses = []
    for leaf, place in sorted(reads):
        is_plain = tree.kinds[leaf] in naming.replaceable
        is_plain &= tree.kinds[tree.parents[leaf]] not in naming.irreplaceable_under
        if is_plain and tree.kind(before.get(leaf)) not in _BEFORE_MEMBERS:
            visible = analysis.in_scope(leaf)
            hidden = {each.name for each in visible}
            ready = (each for each in visible if each not in own or is_ready(each, leaf))
            offered = {places[each] for each in ready if each in places}
            offered |= {at for text, at in everywhere.items() if text not in hidden}
            if others := sorted(at for at in offered if names[at].text != names[place].text):
                uses.append(Use(leaf, place, others))
    return Substitutes(names, uses)
