"""The meaning of searches that ignore case."""

from functools import cache

#: No letter from here on has a case.
_END_OF_CASE = 0x20000


@cache
def fold_letter(letter: str) -> str:
    """Unicode's simple case folding, which never changes a text's length."""
    return next((form for form in (letter.casefold(), letter.lower()) if len(form) == 1), letter)


def fold(text: str) -> str:
    return text.lower() if text.isascii() else "".join(map(fold_letter, text))


def forms_of(letter: str) -> str:
    """All the letters that fold as this one does. The first is what they fold to."""
    folded = fold_letter(letter)
    return folded + _other_forms().get(folded, "")


@cache
def _other_forms() -> dict[str, str]:
    forms: dict[str, str] = {}
    for letter in map(chr, range(_END_OF_CASE)):
        if letter.casefold() != letter and (folded := fold_letter(letter)) != letter:
            forms[folded] = forms.get(folded, "") + letter
    return forms
