"""The words for true and false, wherever a user can type one."""

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DIGITS = {"1": True, "0": False}


def read_switch(item: object, digits: bool = False) -> bool | None:
    """True or False for one of those words in any case, and None for anything else.

    `digits` adds 1 and 0. It is for a setting that could not mean a number by them.
    """
    word = str(item).lower()
    if digits and word in _DIGITS:
        return _DIGITS[word]
    return _WORDS.get(word)
