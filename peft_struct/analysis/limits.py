"""The limits on one source. Each is far above real files, and bounds what a hostile one can cost."""

from peft_struct.errors import InputError

MAX_SOURCE_BYTES = 10_000_000
MAX_DEPTH = 20_000
# True edges can grow as the square of the source, as when n lines each read `if (a) x++`.
MAX_EDGES = 5_000_000
# The grammars' own lexers take quadratic time on some text, such as thousands of unclosed comments.
PARSE_SECONDS = 5.0
PARSE_SECONDS_PER_BYTE = 5e-6


def check_edges(count: int) -> None:
    if count > MAX_EDGES:
        raise InputError(f"the source has more than {MAX_EDGES:,} edges of one kind, which is the limit")
