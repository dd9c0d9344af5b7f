"""The bytes of a source file as text."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE

from peft_struct.analysis.languages import grammar_of
from peft_struct.errors import InputError


def source_encoding(source: bytes, language: str) -> str:
    """UTF-8, unless the language lets a source declare another."""
    return grammar_of(language).encoding(source)


def decode_source(source: bytes, language: str) -> str:
    """A byte-order mark and CRLF stay."""
    encoding = source_encoding(source, language)
    try:
        return source.decode(encoding)
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: {undecodable(source, error.encoding)}") from None
    except (LookupError, UnicodeError):
        raise InputError(f"line 1: its coding line names {encoding}, in which it cannot be read") from None


def undecodable(start: bytes, encoding: str = "utf-8") -> str:
    """What to tell the user of a text that begins with `start` and is not in `encoding`."""
    found = " but UTF-16" if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else ""
    return f"not {encoding.upper()} text{found}; save the file as UTF-8"
