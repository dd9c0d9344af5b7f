"""The summary in a piece of documentation, and keeping it out of the model's input."""

import html
import re

MIN_WORDS, MAX_WORDS = 3, 40
_OPENING_CHARS = 2000
_NOT_A_SUMMARY = re.compile(
    r"\W*(todo|fixme|xxx|hack|copyright|spdx|eslint|nolint|noqa|rubocop|go:|nodoc|@|>>>)", re.IGNORECASE
)
_PARAGRAPH_END = re.compile(
    r"\n\s*(\n|[@\\][a-z]+\b|:(param|returns?|raises?|type|rtype)\b|(Args|Arguments|Parameters|Returns):|>>>|[-=]{3})"
)
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\betc)(?<!\.)[.!?](?=\s|$)|\u3002")
_MARKUP = re.compile(r"</?(p|b|i|em|strong|code|tt|c|a|br|para|summary)\b[^<>]{0,200}>", re.IGNORECASE)


def comment_text(comment: str) -> str:
    """The prose of a run of comments, without comment markers or Javadoc, Doxygen and XML markup."""
    text = re.sub(r"(?m)^[ \t]*(/\*+!?|//+!?|#+|=begin|=end|\*+(?!/))|\*+/", "", comment[:_OPENING_CHARS])
    text = re.sub(r"(?m)^[ \t]*[-=*#/~_]{3,}[ \t]*$", "", text)
    text = re.sub(r"[@\\]brief\s", "", text)
    text = re.sub(r"\{@(?:code|link|linkplain|literal)\s+#?([^{}]{0,200})\}", r"\1", text)
    text = re.sub(r'<(?:see|paramref|typeparamref)\s+\w+="([^"]{0,200})"\s*/>', r"\1", text)
    text = re.sub(
        r"</summary>|<p>|<(param|returns|remarks|inheritdoc)\b", r"\n\n", text.strip().removeprefix("<p>")
    )
    return html.unescape(_MARKUP.sub("", text))


def count_words(text: str) -> int:
    # Chinese and Japanese have no spaces, and about two characters to a word.
    return sum(any(map(str.isalnum, word)) for word in re.sub("[\u3040-\u9fff]{1,2}", " x ", text).split())


def first_sentence(documentation: str) -> str | None:
    """The opening sentence, or None where that is too short, too long or no description."""
    paragraph = " ".join(_PARAGRAPH_END.split(documentation.strip()[:_OPENING_CHARS], maxsplit=1)[0].split())
    end = _SENTENCE_END.search(paragraph)
    sentence = paragraph[: end.end()] if end else paragraph
    # The last three endings mark a signature or code that was commented out.
    if _NOT_A_SUMMARY.match(sentence) or " -> " in sentence or sentence.endswith((";", "{", "}")):
        return None
    return sentence if MIN_WORDS <= count_words(sentence) <= MAX_WORDS else None


def hide_summary(code: str, summary: str) -> str:
    """`code` with `_` wherever it still repeats the summary, as a log message or help string may."""
    words = re.findall(r"[^\W_]+", summary)
    lowered = code.lower()
    # Compiling a pattern for every row would take longer than reading the data set.
    if not words or not all(word.lower() in lowered for word in words):
        return code
    # Tokenised summaries differ from the code in case and in the spaces around punctuation.
    pattern = r"[\W_]+".join(map(re.escape, words))
    return re.sub(rf"(?<![^\W_]){pattern}(?![^\W_])", "_", code, flags=re.IGNORECASE)
