"""CodeBLEU's syntax part: the share of the reference's subtrees that the prediction has too."""

from peft_struct.analysis import SyntaxTree


def syntax_match(prediction: SyntaxTree, reference: SyntaxTree) -> tuple[int, int]:
    """Count the reference's subtrees whose shape occurs in the prediction, and all of them."""
    numbers: dict[tuple, int] = {}
    predicted, expected = set(_shapes(prediction, numbers)), _shapes(reference, numbers)
    return sum(shape in predicted for shape in expected), len(expected)


def _shapes(tree: SyntaxTree, numbers: dict[tuple, int]) -> list[int]:
    """Number the subtree under the root and each inner node, by its kinds and fields alone.

    Names, values, keywords and punctuation are no part of a shape. Equal shapes get equal numbers
    in every tree that shares `numbers`.
    """
    shapes = [0] * len(tree)
    for node in reversed(range(len(tree))):
        children = [(tree.fields[child], shapes[child]) for child in tree.children(node) if tree.named[child]]
        shapes[node] = numbers.setdefault((tree.kinds[node], *children), len(numbers))
    return [shape for node, shape in enumerate(shapes) if node == 0 or tree.children(node)]
