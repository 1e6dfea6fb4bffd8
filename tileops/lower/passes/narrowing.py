"""Compare and choose in float16, whose instructions take twice the lanes. No result changes."""

from __future__ import annotations

from tileops.lower.terms.algebra import cast, labelled, rebuilt, reduce, rewriter, select
from tileops.lower.terms.nodes import Apply, Cast, Const, Reduce, Select, Term
from tileops.lower.terms.program import Program

# The vector unit has no arithmetic in bfloat16.
_HALF = "float16"


def narrow_choices(program: Program) -> Program:
    return program.mapped(rewriter(_narrowed))


def _narrowed(term: Term) -> Term | None:
    match term:
        case Apply("min" | "max" | "lt" | "le" | "eq", operands) if halves := _halves(*operands):
            return cast(rebuilt(term, halves), term.dtype)
        case Select(condition, chosen, otherwise) if halves := _halves(chosen, otherwise):
            return cast(select(condition, *halves), term.dtype)
        case Reduce(var, count, body, "min" | "max" as by) if halves := _halves(body):
            return cast(labelled(reduce(by, var, halves[0], count), term.label), term.dtype)
    return None


def _halves(*numbers: Term) -> list[Term]:
    """The halves that these float32 were widened from, or nothing unless all were."""
    widened = [each for each in numbers if isinstance(each, Cast) and each.value.dtype == _HALF]
    constants = [each for each in numbers if isinstance(each, Const)]
    if not widened or len(widened + constants) < len(numbers) or numbers[0].dtype != "float32":
        return []
    if any(cast(cast(each, _HALF), "float32") is not each for each in constants):
        return []
    return [each.value if isinstance(each, Cast) else cast(each, _HALF) for each in numbers]
