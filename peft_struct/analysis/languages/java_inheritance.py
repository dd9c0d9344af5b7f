"""The fields that a Java class inherits from others in its file. They hide the variables around it."""

from collections import Counter
from collections.abc import Iterator

from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.walker import Walker


def declare_inherited_fields(w: Walker, body: int) -> None:
    """In the scope of the class whose `body` this is. A superclass that is also around it shares its own."""
    tree, seen = w.tree, set()
    name = _superclass(tree, tree.parents[body])
    taken = {field for field, _ in _fields(tree, body)} if name else set()
    while name and name not in seen and (declaration := _classes(w).get(name)):
        seen.add(name)
        for field, is_private in _fields(tree, tree.child(declaration, "body")):
            if field not in taken and not is_private:
                if name in w.classes:
                    w.scope.expose(field, w.classes[name].declare(field))
                else:
                    w.scope.declare(field)
            taken.add(field)
        name = _superclass(tree, declaration)


def _classes(w: Walker) -> dict[str, int]:
    """The file's classes by name, less those that share one."""
    if "classes" not in w.notes:
        tree = w.tree
        nodes = [node for node, kind in enumerate(tree.kinds) if kind == "class_declaration"]
        names = [tree.spelling(tree.child(node, "name")) for node in nodes]
        counts = Counter(names)
        w.notes["classes"] = {
            name: node for name, node in zip(names, nodes, strict=True) if counts[name] == 1
        }
    return w.notes["classes"]


def _superclass(tree: SyntaxTree, declaration: int) -> str:
    """Of a class, or of `new T() { }`, without its type arguments."""
    written = tree.parts(declaration, "type") or tree.parts(tree.child(declaration, "superclass"))
    return tree.spelling(written[-1]).partition("<")[0].strip() if written else ""


def _fields(tree: SyntaxTree, body: int | None) -> Iterator[tuple[str, bool]]:
    """Each one's name, and whether it is private."""
    for declaration in tree.find_all(body, "field_declaration"):
        is_private = tree.find(tree.find(declaration, "modifiers"), "private") is not None
        for declarator in tree.parts(declaration, "declarator"):
            yield tree.spelling(tree.child(declarator, "name")), is_private
