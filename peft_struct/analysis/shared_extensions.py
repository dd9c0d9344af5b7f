"""The language of a file whose extension serves two, as `.h` serves C and C++."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from peft_struct.analysis.languages import LANGUAGES, grammar_of, language_of
from peft_struct.analysis.limits import MAX_SOURCE_BYTES

_BORROWERS = {
    borrowed.extension: (language, borrowed.is_own)
    for language in LANGUAGES
    if (borrowed := grammar_of(language).borrowed)
}


def may_be_in(path: PurePath, language: str | None) -> bool:
    """Whether a file's extension is one that `language` uses."""
    return language is not None and language in (language_of(path), *_BORROWERS.get(path.suffix.lower(), ()))


def evident_languages(files: Iterable[PurePath]) -> set[str | None]:
    """Those of the files whose extension serves one alone."""
    return {language_of(file) for file in files if file.suffix.lower() not in _BORROWERS}


def language_of_file(
    path: Path, named: Collection[str | None] = (), around: Collection[str | None] | None = None
) -> str | None:
    """`language_of`, but a shared extension follows the languages `named`, or else the other sources.

    `around` has their `evident_languages`, by default those of the file's own folder. Where they are in
    both languages or in neither, its text decides.
    """
    owner = language_of(path)
    if path.suffix.lower() not in _BORROWERS:
        return owner
    borrower, is_own = _BORROWERS[path.suffix.lower()]
    if (borrower in named) != (owner in named):
        return borrower if borrower in named else owner
    with suppress(OSError):  # reading it as code fails again, and is then reported
        around = evident_languages(path.parent.iterdir()) if around is None else around
        if (borrower in around) != (owner in around):
            return borrower if borrower in around else owner
        if path.is_file():
            with path.open("rb") as stream:
                return borrower if is_own(stream.read(MAX_SOURCE_BYTES).decode(errors="replace")) else owner
    return owner
