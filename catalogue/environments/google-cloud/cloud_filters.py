"""Logging's query language, without its functions: comparisons, plain words, AND, OR, NOT and parentheses."""

import json
import operator
import re
from collections.abc import Callable
from typing import Any

from cloud_records import Failure, Record, parse_time

Test = Callable[[Record], bool]
SEVERITIES = ["DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL", "ALERT", "EMERGENCY"]
ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {"=": operator.eq, "!=": operator.ne, ">": operator.gt}
ORDERINGS |= {">=": operator.ge, "<": operator.lt, "<=": operator.le}
COMPARISONS = [*ORDERINGS, ":", "=~", "!~"]
STRING = r'"(?:\\.|[^"\\])*"'
TOKEN = re.compile(rf'[()]|[<>!]=|[=!]~|[=<>:]|(?:{STRING}|\\.|[^\s()<>=!:"\\])+|\S')
MAX_FILTER_CHARACTERS = 20_000


def invalid(why: str) -> Failure:
    return Failure(400, f"Unparseable filter: {why}")


def unquote(text: str) -> str:
    return re.sub(r'\\([".\\])|"', lambda found: found[1] or "", text)


def severity_rank(name: str) -> int:
    if name.upper() not in SEVERITIES:
        raise Failure(400, f"{name!r} is not a severity")
    return SEVERITIES.index(name.upper())


def lookup(entry: Record, field: str) -> Any:
    value: Any = entry
    for part in map(unquote, re.findall(rf"(?:{STRING}|\\.|[^.])+", field)):
        # The top level may also be named in snake case.
        name = re.sub("_(.)", lambda found: found[1].upper(), part) if value is entry else part
        value = value.get(name) if isinstance(value, dict) else None
    return value


def comparison(field: str, sign: str, wanted: str) -> Test:
    def test(entry: Record) -> bool:
        value = lookup(entry, field)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is None:
            return False
        if sign == ":":
            return wanted == "*" or wanted.lower() in text.lower()
        if sign in ("=~", "!~"):
            return bool(re.search(wanted, text)) == (sign == "=~")
        if field == "severity":
            return bool(ORDERINGS[sign](severity_rank(text), severity_rank(wanted)))
        if field in ("timestamp", "receiveTimestamp"):
            return bool(ORDERINGS[sign](parse_time(text), parse_time(wanted)))
        if isinstance(value, int | float) and re.fullmatch(r"-?\d+(\.\d+)?", wanted):
            return bool(ORDERINGS[sign](value, float(wanted)))
        return bool(ORDERINGS[sign](text.lower(), wanted.lower()))

    if "~" in sign:
        re.compile(wanted)
    return test


class Parser:
    """As in Logging, OR binds tighter than AND, and terms side by side are joined by AND."""

    def __init__(self, text: str) -> None:
        self.tokens = TOKEN.findall(text)[::-1]

    def take(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in choices else None

    def conjunction(self, word: Callable[[str], Test]) -> Test:
        terms = []
        while self.tokens and self.tokens[-1] != ")":
            terms.append(self.disjunction(word))
            self.take("AND")
        return lambda entry: all(term(entry) for term in terms)

    def disjunction(self, word: Callable[[str], Test]) -> Test:
        terms = [self.term(word)]
        while self.take("OR"):
            terms.append(self.term(word))
        return lambda entry: any(term(entry) for term in terms)

    def term(self, word: Callable[[str], Test]) -> Test:
        """`word` makes the test for a value that stands alone."""
        if not self.tokens or self.tokens[-1] in (")", '"', "!", "AND", "OR", *COMPARISONS):
            raise invalid("a term is missing")
        token = self.tokens.pop()
        if token == "NOT" or re.match("-[a-zA-Z]|-$", token):
            self.tokens.extend([token[1:]] if token.startswith("-") and token[1:] else [])
            negated = self.term(word)
            return lambda entry: not negated(entry)
        if token == "(":
            inner = self.conjunction(word)
            if not self.take(")"):
                raise invalid("a parenthesis is not closed")
            return inner
        if sign := self.take(*COMPARISONS):
            return self.term(lambda wanted: comparison(token, sign, wanted))
        return word(unquote(token))


def parse(text: str) -> Test:
    if len(text) > MAX_FILTER_CHARACTERS:
        raise invalid(f"it has over {MAX_FILTER_CHARACTERS} characters")
    parser = Parser(text)
    try:
        test = parser.conjunction(
            lambda word: lambda entry: word.lower() in json.dumps(entry, ensure_ascii=False).lower()
        )
    except (RecursionError, re.error) as error:
        raise invalid(str(error)) from error
    if parser.tokens:
        raise invalid("a parenthesis was not opened")
    return test
