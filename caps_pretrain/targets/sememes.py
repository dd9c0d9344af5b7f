"""CS-SM: syntactic units, with the data types of variables and literals."""

from caps_pretrain.targets.program import Program

UNKNOWN_TYPE = "?"


def sememes(program: Program, abstract_names: bool) -> str:
    tree = program.tree
    pieces = []
    # Text to write and nodes still to spell out, last first. Deep code would overflow a recursion.
    pending = _separated(_parts(program, 0), "\n")
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            pieces.append(node)
        elif node in program.types:
            pieces.append(f"type[{_type_text(program, node)}]")
        elif tree.kinds[node] in program.kinds.literals and tree.named[node]:
            inner = program.interpolated(node)
            pieces.append(f"literal[{program.kinds.literals[tree.kinds[node]]}{', ' if inner else ''}")
            pending += ["]", *_separated(inner, ", ")]
        elif node in program.lexical_types:
            pieces.append(_leaf(program, node, abstract_names))
        elif not tree.named[node]:
            pieces.append(tree.kinds[node])  # one operator in two words, such as `is not`
        else:
            parts, unit = _parts(program, node), program.unit(node)
            if len(parts) == 1 and tree.kinds[node] in program.kinds.wrappers:
                pending += parts
            elif unit == "block" and parts:
                pieces.append("block[\n")
                pending += ["\n]", *_separated(parts, "\n")]
            else:
                pieces.append(f"{unit}[")
                pending += ["]", *_separated(parts, ", ")]
    return "".join(pieces)


def _separated(nodes: list[int], separator: str) -> list[int | str]:
    """`nodes` in reverse, with `separator` between them."""
    items: list[int | str] = [separator] * (2 * len(nodes) - 1)
    items[::2] = nodes[::-1]
    return items


def _parts(program: Program, node: int) -> list[int]:
    """The children that are written: no punctuation, and no keyword that only repeats the unit."""
    tree, types = program.tree, program.lexical_types
    unit = program.unit(node)
    parts = []
    for child in tree.child_lists[node]:
        kind = tree.kinds[child]
        if not tree.named[child]:
            if types.get(child) != "punct" and kind != unit and kind not in program.kinds.implied:
                parts.append(child)
        elif kind in program.kinds.groups or (
            tree.fields[child] == "function" and program.unit(child) == "FIELD"
        ):
            # Some grammars read `x.next()` as the call of a field, and some as one call.
            parts += _parts(program, child)
        elif kind != "interpolation_brace":
            parts.append(child)
    return parts


def _leaf(program: Program, leaf: int, abstract_names: bool) -> str:
    text = program.tree.text(leaf)
    if leaf in program.variables:
        data_type = program.analysis.types.get(leaf)
        if abstract_names:
            return f"var[{data_type or UNKNOWN_TYPE}]"
        return f"var[{text}: {data_type}]" if data_type else f"var[{text}]"
    return f"op[{text}]" if program.lexical_types[leaf] == "op" else text


def _type_text(program: Program, node: int) -> str:
    """A type's tokens, with a space only between two words, so that layout does not matter."""
    tree = program.tree
    text = ""
    for inner in range(node, len(tree)):
        if tree.starts[inner] >= tree.ends[node]:
            break
        if not tree.child_lists[inner]:
            token = tree.text(inner)
            text += f" {token}" if f"{text[-1:] or ' '}{token[0]}".replace("_", "a").isalnum() else token
    return text
