"""One module a language, each with a `GRAMMAR`, `RULES`, an `OUTLINE`, a `NAMING` and a `VOCABULARY`."""

from os import PathLike
from pathlib import PurePath

from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.languages import (
    c,
    c_sharp,
    cpp,
    go,
    java,
    javascript,
    php,
    python,
    ruby,
    rust,
    typescript,
)
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Rules
from peft_struct.analysis.vocabulary import Vocabulary
from peft_struct.errors import InputError

_MODULES = {
    "python": python,
    "java": java,
    "c": c,
    "c_sharp": c_sharp,
    "go": go,
    "javascript": javascript,
    "php": php,
    "ruby": ruby,
    "typescript": typescript,
    "cpp": cpp,
    "rust": rust,
}
LANGUAGES = tuple(_MODULES)
_NAMES = {alias: name for name, module in _MODULES.items() for alias in (name, *module.GRAMMAR.aliases)}
_EXTENSIONS = {suffix: name for name, module in _MODULES.items() for suffix in module.GRAMMAR.extensions}


def resolve_language(name: str) -> str:
    """Our name for a language as people write it: `C#`, `csharp` and `cs` all give `c_sharp`."""
    language = _NAMES.get(str(name).strip().lower())
    if language is None:
        raise InputError(f"unknown language {name!r}; choose from {', '.join(LANGUAGES)}")
    return language


def language_of(path: str | PathLike[str]) -> str | None:
    """The language that a file's extension stands for."""
    return _EXTENSIONS.get(PurePath(path).suffix.lower())


def grammar_of(language: str) -> Grammar:
    return _MODULES[language].GRAMMAR


def rules_of(language: str) -> Rules:
    return _MODULES[language].RULES


def outline_of(language: str) -> Outline:
    return _MODULES[language].OUTLINE


def naming_of(language: str) -> Naming:
    return _MODULES[language].NAMING


def vocabulary_of(language: str) -> Vocabulary:
    return _MODULES[language].VOCABULARY
