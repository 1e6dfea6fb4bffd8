"""Terms as tiles: one copy or vector instruction for each operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from tileops.ir import dtypes
from tileops.npuir.casts import cast_route

from . import indices
from .algebra import apply, build, cast, constant, negate, rewriter, select
from .axes import EXACT_IN_FLOAT32
from .builder import Builder
from .functions import expand
from .instructions import ANONYMOUS, Access, Call, Tile, Transfer, Window
from .operators import is_of_indices
from .terms import INDEX, ZERO, Term, find, literal, make, variable, walk
from .views import Views

BINARY = {
    **{op: f"v{op}" for op in ("add", "sub", "mul", "div", "max", "min", "and", "or")},
    **{f"bitwise_{op}": f"v{op}" for op in ("and", "or", "xor")},
    "shift_left": "vshl",
    "shift_right": "vshr",
    **dict.fromkeys(("lt", "le", "eq"), "vcmp"),
}
_UNARY = {
    **{op: f"v{op}" for op in ("exp", "sqrt", "abs", "not")},
    "log": "vln",
    "bitwise_not": "vnot",
}
_ROUND_MODES = {"nearbyint": "rint", **{op: op for op in ("floor", "ceil", "trunc", "round")}}
_COMMUTATIVE = ("vadd", "vmul", "vmax", "vmin", "vand", "vor", "vxor")
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq"}
_KEYWORDS: dict[str, dict[str, object]] = {
    **{op: {"cmp_mod": op} for op in _MIRRORED},
    "shift_right": {"round": False},
}
_BROADCASTING = ("vadd", "vsub", "vmul", "vdiv", "vmax", "vmin")
_TAKING_SCALARS = (*_BROADCASTING, "vcmp", "vshl", "vshr")
_MOST_STAGED_PER_LANE = 256


def doubled(name: str, output: Tile) -> Tile | None:
    """The fork passes an operand of one element as a scalar. What refuses one works on two."""
    if name in _TAKING_SCALARS or prod(output.shape) > 1:
        return None
    return Tile(output.name, (*output.shape[:-1], 2), output.dtype)


class Values(Builder):
    def __init__(self, rank: int, views: Views) -> None:
        super().__init__(rank)
        self.views = views

    def value(self, term: Term) -> Tile:
        made = self.recall(term)
        if made is None:
            with self.at_home(term):
                made = self.compute(term)
            self.remember(term, made)
        return made

    def tile_for(self, term: Term, dtype: str | None = None) -> Tile:
        name = term.label or ANONYMOUS[term.dtype == "bool"]
        return Tile(name, self.shape(term.free), dtype or term.dtype)

    def filled(self, term: Term, shape: tuple[int, ...]) -> Tile:
        """The term as a tile of exactly this shape."""
        if term.op == "const":
            # The back end would hoist the fill anyway, and this way its memory is counted.
            outermost = self.scopes[0]
            if (term, shape) not in outermost.made:
                tile = Tile("zeros" if term.data == 0 else "constant", shape, term.dtype)
                outermost.body.append(Call("vbrc", (term,), tile))
                outermost.made[term, shape] = tile
            return outermost.made[term, shape]
        return self.broadcast(self.value(term), shape)

    def compute(self, term: Term) -> Tile:
        match term.op:
            case "const" | "parameter":
                return self.call("vbrc", [term], self.tile_for(term))
            case "load":
                return self.load(term)
            case "and" | "or" | "negative" if not self.lanes(term.free) and is_of_indices(term):
                flag = make("uniform", "float32", (select(term, literal(1), ZERO),))
                return self.value(apply("lt", constant(0.5, "float32"), flag))
            case "negative":
                factors = indices.linear(term.args[0])[0].items()
                lanes = indices.total(item for item in factors if self.lanes(item[0].free))
                # A large scalar part may round, but then the lanes cannot change its sign.
                number = self.number(term.args[0], _exact_type(lanes))
                return self.value(apply("lt", cast(number, "float32"), constant(0, "float32")))
            case "cast" if term.args[0].dtype == INDEX:
                exact = _exact_type(term.args[0])
                return self.value(cast(self.number(term.args[0], exact), term.dtype))
            case "cast":
                return self.convert(term)
            case "uniform":
                number = make("cast", term.dtype, (self.scalar(term.args[0]),))
                return self.call("vbrc", [number], self.tile_for(term))
            case "ramp":
                return self.ramp(term)
            case "select":
                output = self.tile_for(term)
                return self.call(
                    "vselect", [self.filled(a, output.shape) for a in term.args], output
                )
            case "and" | "or" if len(term.args) > 2:
                # Narrow masks meet first, so that fewer are broadcast.
                *rest, last = sorted(term.args, key=lambda arg: len(self.lanes(arg.free)))
                return self.binary(make(term.op, "bool", (make(term.op, "bool", rest), last)))
            case "lt" if term.args[0].dtype == "int32":
                # Of the comparisons of integers, only equality is a vector instruction.
                return self.value(negate(apply("eq", apply("max", *term.args), term.args[0])))
            case "le" if term.args[0].dtype == "int32":
                return self.value(apply("eq", apply("max", *term.args), term.args[1]))
            case op if op in _ROUND_MODES:
                source = self.value(term.args[0])
                return self.call(
                    "vcast", [source], self.tile_for(term), round_mode=_ROUND_MODES[op]
                )
            case op if op in _UNARY:
                return self.call(_UNARY[op], [self.value(term.args[0])], self.tile_for(term))
        return self.binary(term)

    def binary(self, term: Term) -> Tile:
        name, (left, right), output = BINARY[term.op], term.args, self.tile_for(term)
        keywords = _KEYWORDS.get(term.op, {})
        if left.op == "const" or self.shape(left.free) != output.shape:
            if name in _COMMUTATIVE:
                left, right = right, left
            elif name == "vcmp":
                left, right, keywords = right, left, {"cmp_mod": _MIRRORED[term.op]}
            elif name == "vsub" and left.op == "const":
                return self.value(apply("add", apply("mul", right, constant(-1, term.dtype)), left))
        if pair := doubled(name, output):
            self.call(name, [self.filled(arg, pair.shape) for arg in term.args], pair)
            return self.call("copy", [pair], output)
        first = self.filled(left, output.shape)
        second: Tile | Term
        if right.op == "const" and name in _TAKING_SCALARS:
            second = right
        else:
            second = (
                self.value(right) if name in _BROADCASTING else self.filled(right, output.shape)
            )
        return self.call(name, [first, second], output, **keywords)

    def convert(self, term: Term) -> Tile:
        tile = self.value(term.args[0])
        route = cast_route(tile.dtype, term.dtype)
        if (tile.dtype, term.dtype) == ("float16", "int64"):
            # The way through int32 holds every finite half, but would stop an infinity short.
            route = ("float32", "int64")
        assert route is not None
        for dtype in route:
            stem = tile.name.removesuffix("_ub").removesuffix(_suffix(tile.dtype))
            name = (dtype == term.dtype and term.label) or stem + _suffix(dtype)
            # The device rounds by default, where a GPU truncates.
            truncates = dtypes.is_float(tile.dtype) and dtypes.is_integer(dtype)
            keywords = {"round_mode": "trunc"} if truncates else {}
            tile = self.call("vcast", [tile], Tile(name, tile.shape, dtype), **keywords)
        return tile

    def access(self, element: Term, clipped: bool = False) -> Access | None:
        """The element at every lane as a slice of its tensor, if it can be one."""
        if any(self.lanes(part.free) for part in indices.from_data(*element.args)):
            return None
        local = build("load", element.dtype, [*map(self.scalar, element.args)], element.data)
        lanes = tuple((var, self.windows[var]) for var in self.lanes(element.free).values())
        access = Access(local, lanes, self.rank, clipped)
        return access if self.views.admit(access) else None

    def load(self, term: Term) -> Tile:
        tensor, shape = term.data
        tile = Tile(f"{tensor.name}_ub", self.shape(term.free), term.dtype)
        if access := self.access(term):
            axes = zip(term.args, shape, strict=True)
            if any(self.lanes(at.free) and not indices.within(at, size) for at, size in axes):
                self.call("vbrc", [constant(0, term.dtype)], tile)
            self.emit(Transfer(access, tile, inward=True))
            return tile

        def element(position: dict[int, Term]) -> Term:
            at = [self.scalar(arg, position) for arg in term.args]
            direct = build("load", term.dtype, at, term.data)
            return self.staged(direct, list(position.values())) or direct

        return self.each_element(
            tile, self.lanes(term.free), element, f"`{tensor.name}` is gathered"
        )

    def staged(self, element: Term, position: Sequence[Term]) -> Term | None:
        """A gathered element, read from one copy of the run of memory that holds its neighbours.

        The copy is made as far out as that saves traffic, so that overlapping windows share it.
        """
        tensor, address = element.data[0], indices.address(element)
        if find("element", address):
            return None
        for depth, scope in enumerate(self.scopes):
            inner = {var for var in address.free if self.windows[var].depth > depth} | {*position}
            factors = indices.linear(address)[0].items()
            base = indices.total(item for item in factors if inner.isdisjoint(item[0].free))
            low, high = indices.bounds(indices.plus(address, base, -1))
            length = min(high - low + 1, tensor.size)
            uses = prod(each.trips for each in self.scopes[depth + 1 :])
            if length > min(uses, _MOST_STAGED_PER_LANE) * prod(var.extent for var in position):
                continue
            start = indices.clamp(indices.plus(base, low), tensor.size - length + 1)
            if (key := (tensor, start, length)) not in scope.made:
                lane = variable("lane", "#staged", length)
                run = indices.load(
                    tensor, element.dtype, [indices.plus(start, lane)], [tensor.size]
                )
                access = Access(run, ((lane, Window(ZERO, 0, length, literal(length))),), 1)
                if length == 1 or not self.views.admit(access):
                    return None
                scope.made[key] = Tile(f"{tensor.name}_run", (length,), element.dtype)
                scope.body.append(Transfer(access, scope.made[key], inward=True))
            offset = indices.clamp(indices.plus(address, start, -1), length)
            return self.element(scope.made[key], {0: offset})
        return None

    def scalar(self, term: Term, position: Mapping[int, Term] | None = None) -> Term:
        """An index or a condition in the emitted code's variables. Data comes out of tiles.

        A lane stays as it is, unless `position` says where in the tile the scalar is wanted.
        """
        if term.op == "var":
            window = self.windows[term]
            if window.slot is None:
                return window.start
            return indices.plus(window.start, position[window.slot]) if position else term
        if term.op in ("const", "parameter"):
            return term
        if term.dtype == INDEX or term.op in ("negative", "and", "or", "not"):
            args = [self.scalar(arg, position) for arg in term.args]
            return build(term.op, term.dtype, args, term.data)
        if term.dtype == "bool":
            number = self.scalar(make("cast", "float32", (term,)), position)
            return apply("lt", constant(0.5, "float32"), number)
        return self.element(self.value(term), position or {})

    def element(self, tile: Tile, position: Mapping[int, Term]) -> Term:
        at = (position[slot] if size > 1 else ZERO for slot, size in enumerate(tile.shape))
        return make("element", tile.dtype, at, tile)

    def number(self, index: Term, dtype: str) -> Term:
        """An index as vector arithmetic in `dtype`, which must hold all its parts exactly."""
        factors, offset = indices.linear(index)
        uniform, parts = [], []
        for atom, factor in factors.items():
            if not self.lanes(atom.free):
                uniform.append((atom, factor))
                continue
            if atom.op == "var":
                uniform.append((self.windows[atom].start, factor))
            part = self.varying(atom, dtype)
            parts.append(part if factor == 1 else apply("mul", part, constant(factor, dtype)))
        rest = indices.total(uniform, offset)
        if rest is not ZERO or not parts:
            parts.append(
                cast(rest, dtype) if rest.op == "const" else make("uniform", dtype, (rest,))
            )
        while len(parts) > 1:
            parts.append(apply("add", parts.pop(-2), parts.pop()))
        return parts[0]

    def varying(self, atom: Term, dtype: str) -> Term:
        match atom.op:
            case "var":
                window = self.windows[atom]
                lane = variable("lane", f"#ramp{window.slot}", window.size)
                self.windows.maps[-1][lane] = Window(ZERO, window.slot, window.size)
                return make("ramp", dtype, (lane,))
            case "quotient":
                dividend, divisor = self.number(atom.args[0], dtype), constant(atom.data, dtype)
                if dtype != "float32":
                    return rewriter(expand)(apply("floordiv", dividend, divisor))
                # The half keeps a quotient that is whole from rounding to just below itself.
                dividend = apply("add", dividend, constant(0.5, dtype))
                return apply("floor", apply("div", dividend, divisor))
            case "remainder":
                upper = self.varying(make("quotient", INDEX, atom.args, atom.data), dtype)
                multiple = apply("mul", upper, constant(atom.data, dtype))
                return apply("sub", self.number(atom.args[0], dtype), multiple)
            case "select":
                return select(atom.args[0], *(self.number(arm, dtype) for arm in atom.args[1:]))
            case "cast":
                return cast(atom.args[0], dtype)
        return apply(atom.op, *(self.number(arg, dtype) for arg in atom.args))

    def ramp(self, term: Term) -> Tile:
        # An arange of more than one axis runs at scalar speed.
        line = Tile("ramp", (term.args[0].extent,), term.dtype, pinned=True)
        self.call("arange", [], line, strides=[1], offset=0)
        if self.rank == 1:
            return line
        return self.call("reshape", [line], Tile("lanes", self.shape(term.free), term.dtype, True))


def _exact_type(*terms: Term) -> str:
    parts = (part for part in walk(*terms) if part.dtype == INDEX)
    small = all(abs(bound) <= EXACT_IN_FLOAT32 for part in parts for bound in indices.bounds(part))
    return "float32" if small else "int32"


def _suffix(dtype: str) -> str:
    return "_" + dtype.replace("float", "f").replace("int", "i")
