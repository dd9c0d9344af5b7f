"""From a file or a row to annotated functions. This is the part of a build that runs on every core."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from caps_pretrain.corpus.cutting import cut_to_fit
from caps_pretrain.corpus.inputs import Skip, Text
from caps_pretrain.targets import targets_of
from caps_pretrain.targets.program import Program
from peft_struct.analysis import SyntaxTree, parse
from peft_struct.analysis.languages import outline_of
from peft_struct.data.functions import find_functions, strip_documentation


@dataclass(frozen=True)
class Recipe:
    languages: tuple[str, ...]
    max_chars: int
    strip_comments: bool
    abstract_names: bool


class AnnotatedFunction(NamedTuple):
    """`keys` stand for the function before and after cutting, whatever its layout and comments."""

    keys: set[bytes]
    origin: str
    language: str
    repository: str
    file: str
    cut: bool
    code: str
    token_types: str
    sememes: str
    dependencies: str


def functions_of(text: Text) -> Iterator[tuple[str, str]]:
    """The place and the code of each function in `text`."""
    if not text.is_file:
        yield text.origin, text.code
        return
    for function in find_functions(text.code, text.language):
        yield f"{text.origin}, line {function.line}", function.code


def extract(texts: list[Text | Skip], recipe: Recipe) -> list[AnnotatedFunction | Skip]:
    results: list[AnnotatedFunction | Skip] = []
    for text in texts:
        if isinstance(text, Skip):
            results.append(text)
        elif text.language not in recipe.languages:
            results.append(Skip("other language", text.origin))
        else:
            try:
                results += [_row(text, origin, code, recipe) for origin, code in functions_of(text)]
            # Whatever one input does to the analysis, hours of work on the others must go on.
            except Exception as error:
                results.append(Skip("not analysed", f"{text.origin}: {type(error).__name__}: {error}"))
    return results


def _row(text: Text, origin: str, code: str, recipe: Recipe) -> AnnotatedFunction | Skip:
    if recipe.strip_comments:
        code = strip_documentation(code, text.language)
    whole = parse(code, text.language)
    if not whole.leaves:
        return Skip("empty", origin)
    if whole.partial:
        return Skip("syntax error", origin)
    cut = len(code) > recipe.max_chars
    tree = cut_to_fit(whole, lambda shorter: len(shorter) <= recipe.max_chars) if cut else whole
    if tree is None:
        return Skip("too long", origin)
    targets = targets_of(Program(tree), abstract_names=recipe.abstract_names)
    place = (origin, text.language, text.repository, text.file)
    return AnnotatedFunction(
        {_key(whole), _key(tree)} if cut else {_key(whole)},
        *place,
        cut,
        tree.source.decode(),
        *targets.values(),
    )


def keys_of(text: Text) -> Iterator[bytes]:
    return (_key(parse(code, text.language)) for _, code in functions_of(text))


def _key(tree: SyntaxTree) -> bytes:
    """The same for copies that differ only in layout, comments and docstrings."""
    leaves = [leaf for leaf in tree.leaves if not _is_documentation(tree, leaf)]
    tokens = (tree.source[tree.starts[leaf] : tree.ends[leaf]] for leaf in leaves)
    return hashlib.blake2b(b"\0".join([tree.language.encode(), *tokens]), digest_size=16).digest()


def _is_documentation(tree: SyntaxTree, leaf: int) -> bool:
    """Part of a docstring, or the `pass` that takes its place in a function with nothing else."""
    if not (docstrings := outline_of(tree.language).docstrings):
        return False
    parent = tree.parents[leaf]
    return tree.kinds[leaf] == docstrings.filler or (
        tree.kinds[parent] in docstrings.strings and tree.kinds[tree.parents[parent]] == docstrings.statement
    )
