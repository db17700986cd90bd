"""Card numbers and IBANs, which their check digits tell from other numbers."""

from guardrail._util.lazy import lazy
from guardrail.redact.values import Lead, Span

CARD_LEAD = r"\b[2-6]\d{3}[ -]?\d{4}[ -]?\d\d[ -]?\d\d"
IBAN_LEAD = r"\b[A-Z]{2}\d\d ?[A-Z\d]{4} ?[A-Z\d]{4}"

_CARD = lazy(
    r"""(?x) (?<!\d\.) (?P<number> \d{14,16} | \d{4}([ -]) (?:\d{4}\2\d{4}\2\d{4} | \d{6}\2\d{4,5}) ) (?!\w|[.-]\d)
    (?: [ ,|]{1,3} (?:exp\w*[:.]?\ )? \d\d[/|]\d\d(?:\d\d)? [ ,|]{1,3} (?P<code>\d{3,4})\b )?"""  # expiry, and CVV
)
_ISSUED = lazy(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}")
_IBAN = lazy(r"[A-Z\d]{15,34}\b|[A-Z\d]{4}(?: [A-Z\d]{4}\b){2,7}(?: [A-Z\d]{1,3}\b)?")
_SHORTEST_IBAN = 15


def card(lead: Lead) -> list[Span]:
    if not (found := _CARD.match(lead.text, lead.start)):
        return []
    digits = found["number"].replace(" ", "").replace("-", "")
    if not (_ISSUED.fullmatch(digits) and _passes_luhn(digits)):
        return []
    return [found.span(group) for group in ("number", "code") if found[group]]


def iban(lead: Lead) -> list[Span]:
    """A word in capitals after the IBAN looks like a further group, so the last groups are tried both ways."""
    groups = found[0].split() if (found := _IBAN.match(lead.text, lead.start)) else []
    while len(code := "".join(groups)) >= _SHORTEST_IBAN:
        if int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1:
            return [(lead.start, lead.start + len(" ".join(groups)))]
        groups.pop()
    return []


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0
