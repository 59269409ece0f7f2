"""Reads one cell of a table, as spreadsheets, pandas, R and Fortran spell their values."""

import re

from prefect_sweep.core.values import to_number

# A number with a decimal comma, as in 1,5 and 1.000,5.
WITH_COMMA = re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?")
# Numbers like 1.000 and 1,000, whose mark may be a decimal one or separate thousands.
GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+") for mark in ".,"}
# What a spreadsheet shows for a formula that failed: #DIV/0! and #NAME? in any language, #N/A and
# its translations, LibreOffice's Err:502, and the #### of a column that is too narrow.
ERROR = re.compile(r"#[¡¿]?[^\W\da-z][^\Wa-z]*([/. ][^\Wa-z]+)? ?[!?]|#N/?[ADVB]|Err:\d{3}|#{4,}")
# What R, pandas, NumPy and spreadsheets write for a value that is missing.
MISSING = frozenset({"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "#N/A"})
# A negative number as accountants write it, as in (1.5) and 1.5-.
ACCOUNTING = re.compile(r"\([0-9][0-9.,]*\)|[0-9][0-9.,]*-")

_GROUPED_FRACTION = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+\.[0-9]+")
# A number with Fortran's exponent, as in 1.5d-3.
_FORTRAN = re.compile(r"[-+]?([0-9]*[.,][0-9]*[dD][-+]?[0-9]+|[0-9]+[dD][-+][0-9]+)")
# Marks between digits that can only separate thousands: no-break and thin spaces, and apostrophes.
_THOUSANDS = "[\u00a0\u2007\u2009\u202f'\u2019]"
_TYPESET = re.compile(rf"[-+]?[1-9][0-9]{{0,2}}({_THOUSANDS}[0-9]{{3}})+([.,][0-9]+)?")
_SPACED = re.compile(r"[-+]?[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?")


def plain_cell(cell: str) -> str:
    """A cell without a spreadsheet's guard around its text, and with its number spelt plainly."""
    if re.match(r"'[-=+@][^']*\Z", cell):  # guards text that could pass for a formula
        cell = cell[1:]
    elif guarded := re.fullmatch(r'="([^"]*)"', cell):  # keeps the zeros of 007
        cell = guarded[1]
    number = cell.replace("\N{MINUS SIGN}", "-")
    if _FORTRAN.fullmatch(number):
        number = re.sub("[dD]", "e", number)
    elif _TYPESET.fullmatch(number):
        number = re.sub(_THOUSANDS, "", number)
    return number if number != cell and is_numeric(number) else cell


def is_numeric(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark and any thousands separators."""
    patterns = (WITH_COMMA, _GROUPED_FRACTION, *GROUPED.values())
    return to_number(cell) is not None or any(pattern.fullmatch(cell) for pattern in patterns)


def has_spaced_thousands(cell: str) -> bool:
    """Whether a cell is a number like `1 000` or `1 250,5`. `64 128` is taken for two numbers."""
    return bool(_SPACED.fullmatch(cell)) and ("," in cell or " 0" in cell)
