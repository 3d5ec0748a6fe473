"""Numbers as people write them, in SQL."""

# Squares and sums of anything larger would overflow.
LARGEST = 1e100

_YES = "('true', 'yes', 'y', 't', 'on', 'wahr', 'vrai', 'verdadero')"
_NO = "('false', 'no', 'n', 'f', 'off', 'falsch', 'faux', 'falso')"
_CURRENCY = "[$€£¥₹]"
_GROUPERS = " \\x{a0}\\x{202f}\\x{2009}''’"


def bounded(number: str) -> str:
    return f"CASE WHEN abs({number}) <= {LARGEST} THEN {number} END"


def spelled_with(text: str, decimal: str) -> str:
    """Whether the cell is a well-formed number under this decimal mark."""
    grouper = f"[{',' if decimal == '.' else '.'}{_GROUPERS}]"
    whole = f"\\d+|[1-9]\\d{{0,2}}({grouper}\\d{{2,3}})*{grouper}\\d{{3}}"
    digits = f"(({whole})([{decimal}]\\d*)?|[{decimal}]\\d+)([eE][-+]?\\d+)?"
    gap = f"[{_GROUPERS}]?"
    amount = f"({_CURRENCY}{gap}[-−]?)?{digits}({gap}({_CURRENCY}|%))?"
    return f"regexp_full_match({text}, '[-+−]?{amount}|\\({amount}\\)')"


def parse(raw: str, text: str, decimal: str) -> str:
    unsigned = f"regexp_extract({text}, '[\\d.,].*')"
    digits = f"replace(regexp_replace({unsigned}, '[^-+\\deE{decimal}]', '', 'g'), ',', '.')"
    sign = f"CASE WHEN regexp_matches({text}, '^\\D*[-−(]') THEN -1 ELSE 1 END"
    scale = f"CASE WHEN contains({raw}, '%') THEN 100 ELSE 1 END"
    plain = f"TRY_CAST({raw} AS DOUBLE)"
    if decimal == ",":
        plain = f"CASE WHEN NOT contains({raw}, '.') THEN TRY_CAST(replace({raw}, ',', '.') AS DOUBLE) END"
    dressed = (
        f"CASE WHEN lower({text}) IN {_YES} THEN 1 WHEN lower({text}) IN {_NO} THEN 0 "
        f"WHEN {spelled_with(text, decimal)} THEN {sign} * TRY_CAST({digits} AS DOUBLE) / {scale} END"
    )
    # A lambda names the result, so that it is worked out once.
    return f"list_transform([coalesce({plain}, {dressed})], lambda n: {bounded('n')})[1]"
