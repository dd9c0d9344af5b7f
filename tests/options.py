def override(arguments, keep=()):
    """`arguments` as text, without any option that a later one repeats. The commands refuse repeats.

    Those in `keep` stay as often as they were given.
    """
    words = list(map(str, arguments))
    for at in reversed(range(len(words) - 1)):
        if (
            words[at].startswith("--")
            and words[at] not in keep
            and words[at] in words[at + 2 :]
            and not words[at + 1].startswith("--")
        ):
            del words[at : at + 2]
    return words
