"""The exceptions that a user can meet. Each names the cause and the remedy."""

from __future__ import annotations

from dataclasses import dataclass

_CONTEXT = 60  # characters of a long line shown on each side of the caret


@dataclass(frozen=True)
class Span:
    """A stretch of an expression's text."""

    text: str
    start: int
    end: int

    def underline(self) -> str:
        """The line that holds the span, with carets beneath it."""
        first = self.text.rfind("\n", 0, self.start) + 1
        last = self.text.find("\n", self.start)
        last = len(self.text) if last < 0 else last
        end = min(self.end, last, self.start + 2 * _CONTEXT)
        left, right = max(first, self.start - _CONTEXT), min(last, end + _CONTEXT)
        before = ("…" if left > first else "") + self.text[left : self.start]
        line = before + self.text[self.start : right] + ("…" if right < last else "")
        carets = " " * len(before) + "^" * max(1, end - self.start)
        return "    " + line.replace("\t", " ").rstrip() + "\n    " + carets


class KernelError(ValueError):
    """The base of every error that kerndsl raises on purpose."""

    def __init__(self, cause: str, remedy: str = "", span: Span | None = None) -> None:
        super().__init__(cause, remedy, span)
        self.cause, self.remedy, self.span = cause, remedy, span

    def __str__(self) -> str:
        place = [self.span.underline()] if self.span else []
        return "\n".join([self.cause, *place, *("  " + line for line in self.remedy.splitlines())])


class ParseError(KernelError):
    """The text is not a well-formed kernel expression."""


class PSDError(KernelError):
    """The kernel is not positive semidefinite, or could not be proved to be."""


class DataError(KernelError):
    """The data or an argument does not fit the kernel or the call."""


class PlanError(KernelError):
    """No algorithm meets the request, or the matrix is singular."""
