"""An operator's code, run from its class and its cases until nothing new is reached."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache

from tileops.port.reach import values
from tileops.port.reach.classes import Class, Member
from tileops.port.reach.code import Code
from tileops.port.reach.facts import Facts, Function, is_property
from tileops.port.reach.frames import ANY_ARGUMENTS, Arguments, Frame, bound
from tileops.port.reach.values import NEVER, UNKNOWN, Value, either
from tileops.port.source.module import Statement

# Their decorators pass on the arguments and the result.
_TRANSPARENT = ("functools.", "torch.", "tilelang.", "abc.", "pytest.")


class _Once(dict[Hashable, Value]):
    """Results by key. One that depends on itself may be anything."""

    def result(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self:
            self[key] = UNKNOWN
            self[key] = compute()
        return self[key]


class Run:
    """With `configurable`, a kernel class may also be given what the operator leaves out."""

    def __init__(self, code: Code, configurable: bool) -> None:
        self.code, self._configurable = code, configurable
        # The library's statements that were used, and the statements in them that were run.
        self.live: set[Statement] = set()
        self.entered: set[ast.AST] = set()
        self._once = _Once()
        self._active: list[ast.AST] = []
        self._built: set[Statement] = set()
        # A call of a value may build any of the kernel classes that were taken as values.
        self._offered: list[Statement] = []
        self._indirect = {ANY_ARGUMENTS: None} if code.loses_a_class else {}
        for root in code.roots:
            self.use(root)
        for kernel_class in self._offered:
            if kernel_class not in self._built:  # Whoever builds it does so out of sight.
                self._build(kernel_class, ANY_ARGUMENTS)

    def use(self, statement: Statement) -> Value:
        """A global is taken as a value, so anything may be done with it."""
        if statement not in self.code.facts:
            return UNKNOWN
        return self._once.result(statement, lambda: self._use(statement))

    def _use(self, statement: Statement) -> Value:
        facts, node = self.code.facts[statement], statement.node
        if isinstance(node, ast.Assign | ast.AnnAssign) and len(facts.methods) == 1:
            self._reach(statement)
            return self.constant(Member(facts, *facts.methods), None)
        if statement not in self.code.relevant:
            return UNKNOWN
        if self.code.is_kernel_class(statement):
            self._offered.append(statement)
            for arguments in list(self._indirect):
                self._build(statement, arguments)
        elif isinstance(node, ast.ClassDef):
            self._build(statement, ANY_ARGUMENTS)
        else:
            self._reach(statement)
            self._execute(facts)
        return UNKNOWN

    def call(self, statement: Statement, arguments: Arguments) -> Value:
        code = self.code
        if statement in code.relevant and code.is_kernel_class(statement):
            self._build(statement, arguments)
            return UNKNOWN
        facts = code.facts.get(statement)
        match facts.section.tree.body if facts else None:
            case [ast.FunctionDef() as function] if facts and statement.name not in code.changed:
                if statement not in code.relevant and not arguments.has_constants:
                    return UNKNOWN
                self._reach(statement)
                return self.invoke(Member(facts, function), arguments, None)
        self.use(statement)
        return UNKNOWN

    def is_data(self, owner: Statement | str, name: str) -> bool:
        """Whether a class has this attribute, and it leads to no kernel."""
        if isinstance(owner, str) or owner not in self.code.facts or not owner.members:
            return False
        member = self.code.class_of(owner).find(name)
        return bool(
            member and not isinstance(member.node, Function) and not self.code.matters([member])
        )

    def pass_by(self, call: ast.Call, arguments: Arguments) -> None:
        if call in self.code.indirect_builds and arguments not in self._indirect:
            self._indirect[arguments] = None
            for kernel_class in list(self._offered):
                self._build(kernel_class, arguments)

    def invoke(self, member: Member, arguments: Arguments, instance: Instance | None) -> Value:
        function = member.node
        assert isinstance(function, Function)
        is_plain = isinstance(function, ast.FunctionDef) and _is_transparent(member)
        # Recursion could make new constants for ever. One method may serve two nested objects.
        if not is_plain or self._active.count(function) > 1:
            arguments = ANY_ARGUMENTS

        def run() -> Value:
            self._active.append(function)
            result = Frame(self, member.facts, function, instance).call(function, arguments)
            self._active.pop()
            return result if is_plain else UNKNOWN

        return (instance.once if instance else self._once).result((function, arguments), run)

    def constant(self, member: Member, instance: Instance | None) -> Value:
        """The value that an assignment gives, unless something may change it."""
        frame, changed = Frame(self, member.facts, member.node, instance), self.code.changed
        match member.node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                self.entered.add(member.node)
                found = frame.value(value, {}) if value else UNKNOWN
                if name not in changed:
                    return values.named(found) if f"{name}()" in changed else found
            case node:
                frame.run([node], {})
        return UNKNOWN

    def _execute(self, facts: Facts) -> None:
        for node in facts.methods:
            if isinstance(node, Function):
                self.invoke(Member(facts, node), ANY_ARGUMENTS, None)
            else:
                Frame(self, facts, node).run([node], {})

    def _reach(self, statement: Statement) -> None:
        if statement not in self.live:
            self.live.add(statement)
            for effect in self.code.effects.get(statement, ()):
                if self.code.matters([Member(effect, node) for node in effect.methods]):
                    self._execute(effect)

    def _build(self, statement: Statement, arguments: Arguments) -> None:
        found = self.code.class_of(statement)
        constructor = found.find("__init__")
        function = constructor and constructor.node
        if isinstance(function, Function) and bound(function, arguments, skip=1) is None:
            return
        self._built.add(statement)
        for facts in found.lineage:
            self._reach(facts.section.source)
            for decorator in (d for top in facts.section.tree.body for d in _decorators(top)):
                Frame(self, facts, next(iter(facts.methods))).value(decorator, {})
        given = replace(arguments, is_open=True) if self._configurable else arguments
        self._once.result((statement, given), lambda: Instance(self, found).live(given))


class Instance:
    """A field that only constructors set holds each value that they store. Others hold any."""

    def __init__(self, run: Run, of: Class) -> None:
        self._run, self._class = run, of
        self.once = _Once()
        self._is_worth_running = cache(self._shows_something)
        self._fields: dict[str, Value] = {}
        self._read: set[str] = set()
        self._is_settled = False

    def live(self, arguments: Arguments) -> Value:
        """Construct it, and use each member that others can."""
        code, of = self._run.code, self._class
        public = (n for n in of.members if of.is_opaque or not of.is_private(n) or n in code.taken)
        used = [name for name in public if name != "__init__" and code.matters(of.behind(name))]
        while not self._is_settled:
            self._is_settled, self.once = True, _Once()
            if of.is_opaque:
                for member in (m for members in of.members.values() for m in members):
                    self._take(member)
                break
            self.call("__init__", None, arguments)
            for name in used:
                self.read(name, None)
        return UNKNOWN

    def store(self, name: str, value: Value) -> None:
        before = self._fields.get(name, NEVER)
        self._fields[name] = either([before, value])
        self._is_settled &= name not in self._read or self._fields[name] == before

    def read(self, name: str, after: Facts | None) -> Value:
        member = self._class.find(name, after)
        inherited = self._take(member) if member else NEVER
        if self._may_change(name) or not (member or name in self._class.fields):
            return UNKNOWN
        self._read.add(name)
        return either([inherited, self._fields.get(name, NEVER)])

    def call(self, name: str, after: Facts | None, arguments: Arguments) -> Value:
        member = self._class.find(name, after)
        if not member or not isinstance(member.node, Function) or is_property(member.node):
            self.read(name, after)
            return UNKNOWN
        if name != "__init__" and not self._is_worth_running(name):
            return UNKNOWN
        result = self._run.invoke(member, arguments, self)
        return UNKNOWN if self._may_change(name) or name in self._class.fields else result

    def _shows_something(self, name: str) -> bool:
        return self._class.is_short(name) or self._run.code.matters(self._class.behind(name))

    def _take(self, member: Member) -> Value:
        node = member.node
        if not isinstance(node, Function):
            return self.once.result(node, lambda: self._run.constant(member, self))
        if not self._is_worth_running(node.name):
            return UNKNOWN
        result = self._run.invoke(member, ANY_ARGUMENTS, self)
        return result if is_property(node) else UNKNOWN

    def _may_change(self, name: str) -> bool:
        return (
            self._class.is_opaque or name in self._class.variables or name in self._run.code.changed
        )


def _decorators(node: ast.stmt) -> list[ast.expr]:
    return getattr(node, "decorator_list", [])


def _is_transparent(member: Member) -> bool:
    for decorator in _decorators(member.node):
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        [meaning, *_] = member.facts.meanings.get(callee, [""])
        is_builtin = not meaning and isinstance(callee, ast.Name)
        if not is_builtin and not (isinstance(meaning, str) and meaning.startswith(_TRANSPARENT)):
            return False
    return True
