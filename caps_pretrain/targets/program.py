"""A syntax tree, and the facts about it that more than one target needs. Each is worked out on first use."""

from functools import cached_property

from caps_pretrain.targets.kinds import NAME_FIELDS, TYPE_FIELDS, kinds_of, unit_of
from peft_struct.analysis import Analysis, SyntaxTree, analyze, grammar_of

_DECLARATIONS = ("function", "class")


class Program:
    def __init__(self, tree: SyntaxTree) -> None:
        self.tree = tree
        self.kinds = kinds_of(tree.language)

    @cached_property
    def analysis(self) -> Analysis:
        return analyze(self.tree)

    def unit(self, node: int) -> str:
        return unit_of(self.tree.kinds[node], self.tree.language)

    def interpolated(self, literal: int) -> list[int]:
        """The code inside a literal, such as the `{x}` of an f-string."""
        tree = self.tree
        found = []
        for child in tree.child_lists[literal]:
            if tree.kinds[child] == "heredoc_body":
                found += self.interpolated(child)
            elif tree.named[child] and tree.kinds[child] not in self.kinds.literal_text:
                found.append(child)
        return found

    @cached_property
    def lexical_types(self) -> dict[int, str]:
        """`keyword`, `id`, `op` or `punct` for each leaf. Whether it is part of a literal is not asked."""
        tree = self.tree
        identifiers = grammar_of(tree.language).identifiers | self.kinds.names
        types = {}
        for leaf in tree.leaves:
            kind = tree.kinds[leaf]
            if kind in identifiers:
                types[leaf] = "id"
                continue
            text = tree.text(leaf) if tree.named[leaf] else kind
            parent = tree.kinds[tree.parents[leaf]]
            if text[-1:].isalnum() or text[:1].isalpha() or text[:1] == "_":
                types[leaf] = "keyword"
            elif text in self.kinds.punctuation:
                types[leaf] = "op" if parent in self.kinds.operations and text not in ("[", "]") else "punct"
            else:
                types[leaf] = "punct" if parent in self.kinds.bracketing else "op"
        return types

    @cached_property
    def types(self) -> set[int]:
        """The outermost nodes that spell a data type. One with a body, as a C struct may have, is code."""
        tree = self.tree
        found = set()
        covered = 0
        for node, (kind, field) in enumerate(zip(tree.kinds, tree.fields, strict=True)):
            if (
                (field in TYPE_FIELDS or kind in self.kinds.types or kind.endswith("_type"))
                and tree.starts[node] >= covered
                and tree.named[node]
                and kind not in self.kinds.groups
                and tree.source.find(b"{", tree.starts[node], tree.ends[node]) < 0
            ):
                found.add(node)
                covered = tree.ends[node]
        return found

    @cached_property
    def variables(self) -> set[int]:
        """The leaves that name a variable, be it declared in this code or around it."""
        tree, bindings = self.tree, self.analysis.bindings
        declared = {
            variable
            for leaf, variable in bindings.items()
            if tree.fields[leaf] == "name" and self.unit(tree.parents[leaf]) in _DECLARATIONS
        }
        found = set()
        covered = 0
        for node, kind in enumerate(tree.kinds):
            if node in self.types:
                covered = tree.ends[node]
            elif tree.starts[node] < covered:
                continue
            elif node in bindings:
                if bindings[node] not in declared:
                    found.add(node)
            elif kind in self.kinds.value_names and self._is_free_variable(node):
                found.add(node)
        return found

    def _is_free_variable(self, leaf: int) -> bool:
        tree = self.tree
        return (
            tree.fields[leaf] not in NAME_FIELDS
            and tree.kinds[tree.parents[leaf]] not in self.kinds.name_holders
            # The analysis binds the keys of a Go literal that are values. The others are fields.
            and tree.fields[tree.parents[leaf]] != "key"
            # By the convention of these languages, `Math` and `MAX_SIZE` are a type and a constant.
            and not tree.text(leaf)[0].isupper()
        )

    @cached_property
    def owners(self) -> list[int]:
        """For each node the innermost statement that holds it or is it, or -1."""
        statements = set(self.analysis.statements)
        owners = [-1] * len(self.tree)
        for node, parent in enumerate(self.tree.parents):
            owners[node] = node if node in statements else owners[parent]
        return owners
