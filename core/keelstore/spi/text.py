"""The meaning of searches that ignore case."""

from functools import cache


@cache
def fold_letter(letter: str) -> str:
    """Unicode's simple case folding, which never changes a text's length."""
    return next((form for form in (letter.casefold(), letter.lower()) if len(form) == 1), letter)


def fold(text: str) -> str:
    return text.lower() if text.isascii() else "".join(map(fold_letter, text))
