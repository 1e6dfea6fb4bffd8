"""A row's maximum and sum, taken by the launch that already has the row on the chip.

Attention divides by the sum of its weights after their product, and would read the scores again.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tileops.ir import Location
from tileops.lower.terms.algebra import labelled, rebuilt, substitute
from tileops.lower.terms.nodes import Reduce, Term, find
from tileops.lower.terms.program import Nest, Program, Repeat, Stage, keeping, tensors_in

from .frames import canonical


def share_rows(
    stages: Sequence[Stage | Repeat[Stage]], program: Program
) -> tuple[list[Stage | Repeat[Stage]], Program]:
    """The stages before a program, with some of its reductions added, and the program without."""
    stages = [*stages]
    hosts = [
        (at, stage)
        for at, stage in enumerate(stages)
        if isinstance(stage, Program) and find(Reduce, *stage.terms)
    ]
    results: dict[object, Term] = {}

    def moved(term: Reduce, location: Location) -> Term | None:
        read = tensors_in(term)
        at = next((at for at, host in hosts if read <= host.read), None)
        if at is None or not any(tensor.serial for tensor in read):
            return None
        frame = canonical(term)
        if frame.key not in results:
            name, host = term.label or "row", stages[at]
            nest, results[frame.key] = keeping(frame.left.value, frame.axes, name, location)
            assert isinstance(host, Program)
            stages[at] = host.having((*host.nests, nest))
        return substitute(results[frame.key], dict(zip(frame.axes, frame.places, strict=True)))

    def rewritten(nest: Nest) -> Nest:
        @cache
        def visit(term: Term) -> Term:
            whole = isinstance(term, Reduce) and term.is_whole and term.free <= {*nest.axes}
            new = moved(term, nest.location) if whole and isinstance(term, Reduce) else None
            return labelled(new or rebuilt(term, map(visit, term.args)), term.label)

        return nest.mapped(visit)

    rest = program.having(map(rewritten, program.nests)) if hosts else program
    return stages, rest
