"""Conditions on other jobs, in LSF's spelling: `done(prepare) && !exit(check, > 2)`."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum

from muster.models.status import Phase

_TOKEN = re.compile(r"""\s*(&&|\|\||[<>=!]=|[()!,<>]|"[^"]*"|'[^']*'|[\w./*\[\]-]+)""")
_NAME = re.compile(r"(?:[\w.-]+/)?[\w.-]+", re.ASCII)
_TESTS = ("done", "ended", "exit", "started")
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MAX_LENGTH = 16_384
_MAX_DEPTH = 32


class Truth(Enum):
    """The value of a condition. Ordered so that `and` is the least part and `or` the greatest."""

    NEVER = -1
    WAITING = 0
    MET = 1


@dataclass(frozen=True, slots=True)
class DependencyState:
    """What a condition can test of another job."""

    phase: Phase
    started: bool = False
    exit_code: int | None = None


class Condition:
    """A parsed expression. Once it is MET or NEVER, later states do not change that."""

    def jobs(self, default_namespace: str) -> set[str]:
        """The `namespace/name` of every job that it mentions."""
        return {test.key(default_namespace) for test in self._tests()}

    def evaluate(self, states: Mapping[str, DependencyState], default_namespace: str) -> Truth:
        """A job that is missing from `states` has not been submitted yet."""
        raise NotImplementedError

    def spell(self) -> str:
        """The expression as text."""
        raise NotImplementedError

    def expand(self, meant: Callable[[str], list[str]]) -> "Condition":
        """The condition with each test made of every job that its name stands for."""
        raise NotImplementedError

    def _tests(self) -> Iterator["_Test"]:
        raise NotImplementedError


@dataclass(frozen=True)
class _Test(Condition):
    test: str
    job: str
    code: tuple[str, int] | None = None

    def key(self, default_namespace: str) -> str:
        return self.job if "/" in self.job else f"{default_namespace}/{self.job}"

    def evaluate(self, states: Mapping[str, DependencyState], default_namespace: str) -> Truth:
        state = states.get(self.key(default_namespace))
        if state is None:
            return Truth.WAITING
        if self._holds(state):
            return Truth.MET
        return Truth.NEVER if state.phase.final else Truth.WAITING

    def _holds(self, state: DependencyState) -> bool:
        if self.test == "started":
            return state.started or state.phase in (Phase.RUNNING, Phase.SUCCEEDED)
        if self.test == "done":
            return state.phase is Phase.SUCCEEDED
        if self.test == "ended":
            return state.phase.final
        if state.phase not in (Phase.FAILED, Phase.CANCELLED):
            return False
        if self.code is None:
            return True
        comparison, code = self.code
        return state.exit_code is not None and _COMPARISONS[comparison](state.exit_code, code)

    def spell(self) -> str:
        code = f", {self.code[0]} {self.code[1]}" if self.code else ""
        return f"{self.test}({self.job}{code})"

    def expand(self, meant: Callable[[str], list[str]]) -> Condition:
        tests = tuple(replace(self, job=job) for job in meant(self.job))
        return tests[0] if len(tests) == 1 else _Operation("&&", tests)

    def _tests(self) -> Iterator["_Test"]:
        yield self


@dataclass(frozen=True)
class _Operation(Condition):
    symbol: str
    parts: tuple[Condition, ...]

    def evaluate(self, states: Mapping[str, DependencyState], default_namespace: str) -> Truth:
        values = [part.evaluate(states, default_namespace).value for part in self.parts]
        if self.symbol == "!":
            return Truth(-values[0])
        return Truth(min(values) if self.symbol == "&&" else max(values))

    def spell(self) -> str:
        parts = [
            f"({part.spell()})" if isinstance(part, _Operation) else part.spell()
            for part in self.parts
        ]
        return f"!{parts[0]}" if self.symbol == "!" else f" {self.symbol} ".join(parts)

    def expand(self, meant: Callable[[str], list[str]]) -> Condition:
        return _Operation(self.symbol, tuple(part.expand(meant) for part in self.parts))

    def _tests(self) -> Iterator[_Test]:
        for part in self.parts:
            yield from part._tests()


def parse(expression: str, patterns: bool = False) -> Condition:
    """Raise ValueError with the cause if it is malformed. With `patterns`, any text is a name."""
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"is longer than {_MAX_LENGTH:,} characters")
    parser = _Parser(expression.strip(), patterns)
    condition = parser.either(0)
    if parser.tokens:
        raise ValueError(f"expected && or || before {parser.tokens[-1]!r}")
    return condition


def also_after(expression: str | None, jobs: Iterable[str], namespace: str) -> str | None:
    """The condition with `done()` of each job that it does not mention."""
    named = parse(expression).jobs(namespace) if expression else ()
    added = [f"done({job})" for job in jobs if f"{namespace}/{job}" not in named]
    return " && ".join([f"({expression})"] * bool(expression) + added) if added else expression


class _Parser:
    def __init__(self, text: str, patterns: bool) -> None:
        self._patterns = patterns
        self.tokens: list[str] = []
        position = 0
        while position < len(text):
            match = _TOKEN.match(text, position)
            if not match:
                raise ValueError(f"cannot read {text[position:].strip()[:20]!r}")
            self.tokens.append(match[1])
            position = match.end()
        self.tokens.reverse()

    def either(self, depth: int) -> Condition:
        parts = [self._both(depth)]
        while self._accept("||", "or"):
            parts.append(self._both(depth))
        return parts[0] if len(parts) == 1 else _Operation("||", tuple(parts))

    def _both(self, depth: int) -> Condition:
        parts = [self._term(depth)]
        while self._accept("&&", "and"):
            parts.append(self._term(depth))
        return parts[0] if len(parts) == 1 else _Operation("&&", tuple(parts))

    def _term(self, depth: int) -> Condition:
        if depth > _MAX_DEPTH:
            raise ValueError(f"is nested more than {_MAX_DEPTH} deep")
        if self._accept("!", "not"):
            return _Operation("!", (self._term(depth + 1),))
        if self._accept("("):
            return self._closed(self.either(depth + 1))
        word = self._name()
        if not self._accept("("):
            return _Test("done", word)
        test = word.lower()
        if test not in _TESTS:
            raise ValueError(f"{word}() is not supported; use {', '.join(_TESTS)}")
        job = self._name()
        code = self._code() if test == "exit" and self._accept(",") else None
        return self._closed(_Test(test, job, code))

    def _name(self) -> str:
        name = self._next("a job's name").strip("\"'")
        if self._patterns and re.search(r"[\w*]", name):
            return name
        if "*" in name or "[" in name:
            raise ValueError(f"{name!r}: name a whole job, with no wildcard or array index")
        if not _NAME.fullmatch(name):
            raise ValueError(f"expected a job's name, not {name!r}")
        return name

    def _code(self) -> tuple[str, int]:
        comparison = self._accept(*_COMPARISONS) or "=="
        code = self._next("an exit code")
        if not re.fullmatch("[0-9]{1,10}", code):
            raise ValueError(f"expected an exit code, not {code!r}")
        return comparison, int(code)

    def _closed(self, condition: Condition) -> Condition:
        if (token := self._next("')'")) != ")":
            raise ValueError(f"expected ')', not {token!r}")
        return condition

    def _next(self, expected: str) -> str:
        if not self.tokens:
            raise ValueError(f"ends where {expected} should follow")
        return self.tokens.pop()

    def _accept(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1].lower() in choices else None
