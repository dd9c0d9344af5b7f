"""The text that an instruction model's chat template puts around a question and its answer."""

import re
from datetime import datetime
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError

from peft_struct.errors import InputError

_MARK = "QZXJ"
# Some templates state the date, and an adapter must meet the prompt that it was trained on.
_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\((['"])(.*?)\1\)""")


class ChatFrame(NamedTuple):
    before: str  # the question
    between: str
    after: str  # the answer


def chat_frame(tokenizer: Any) -> ChatFrame:
    """The prompt is the one that other programs will give, even where a whole conversation shows another."""
    before, between = _around(tokenizer, 1)
    return ChatFrame(before, between, _around(tokenizer, 2)[2])


def dated_template(tokenizer: Any) -> str:
    return _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), tokenizer.get_chat_template())


def end_of_answer(tokenizer: Any) -> int:
    """The token with which the model stops: the template's own, or else that of any text."""
    after = template_ids(tokenizer, chat_frame(tokenizer).after)
    special = (each for each in after if not tokenizer.decode([each], skip_special_tokens=True))
    return int(next((each for each in special if tokenizer.decode([each]).strip()), tokenizer.eos_token_id))


def template_ids(tokenizer: Any, text: str) -> list[int]:
    """A space at the end is left to the word that follows."""
    return list(tokenizer.encode(text.rstrip(" "), add_special_tokens=False, split_special_tokens=False))


def user_messages(tokenizer: Any) -> re.Pattern[str] | None:
    """Finds, as its group, each message of the user in a decoded conversation."""
    first, reply, later, *_ = _around(tokenizer, 4)
    ends = (
        commonprefix([first[::-1], later[::-1]])[::-1],
        commonprefix([reply, _around(tokenizer, 2)[1], _around(tokenizer, 1)[1]]),
    )
    opening, closing = (tokenizer.decode(template_ids(tokenizer, each)) for each in ends)
    if not (opening.strip() and closing.strip()):
        return None
    return re.compile(rf"{re.escape(opening.lstrip())}(.*?)(?={re.escape(closing.strip())}|\Z)", re.DOTALL)


def _around(tokenizer: Any, turns: int) -> list[str]:
    """The text before, between and after the messages of a conversation."""
    parts = _render(tokenizer, turns).split(_MARK)
    if len(parts) != turns + 1:
        raise InputError("the tokenizer's chat template does not show each message once")
    return parts


def _render(tokenizer: Any, turns: int) -> str:
    """A conversation that ends with a question also gets the start of its answer."""
    messages = [{"role": ("user", "assistant")[turn % 2], "content": _MARK} for turn in range(turns)]
    try:
        return str(
            tokenizer.apply_chat_template(
                messages,
                chat_template=dated_template(tokenizer),
                tokenize=False,
                add_generation_prompt=turns % 2 == 1,
            )
        )
    except (TemplateError, TypeError, ValueError) as error:
        raise InputError(f"the tokenizer's chat template fails on a plain conversation: {error}") from error
