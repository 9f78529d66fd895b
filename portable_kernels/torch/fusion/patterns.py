"""Finds a norm's neighbours in the syntax tree of a `forward`, and makes one call of them.

    h = self.norm(h)
    h = self.act(h)                          h = self._activated(self.norm, self.act, h, ...)

    self.norm(x) * (1 + scale) + shift       self._modulated(self.norm, x, scale, shift)

    h = residual + h
    y = self.norm(h)                         h, y = self._added(self.norm, residual, h, ...)

A pattern counts only if nothing else can see the value that it no longer makes.
"""

import ast
import copy
from collections.abc import Collection
from typing import Any, NamedTuple

_NORMALISED = "_portable_normalised"


class Roles(NamedTuple):
    """The parts of a block, as its `forward` writes them."""

    row_norms: frozenset[str]
    group_norms: frozenset[str]
    silus: frozenset[str]
    """Such as "self.act" or "F.silu"."""


class Rewriter:
    """Rewrites one function in place."""

    def __init__(self, function: ast.FunctionDef, roles: Roles) -> None:
        self._function, self._roles = function, roles
        self._loads = [node for node in ast.walk(function) if _is_load(node)]
        self._operands = {
            id(own)
            for node in ast.walk(function)
            if isinstance(node, ast.BinOp)
            for own in (node.left, node.right)
        }
        self._changed = {
            ast.unparse(node.target)
            for node in ast.walk(function)
            if isinstance(node, ast.AugAssign)
        }
        self._has_loop = any(isinstance(node, ast.For | ast.While) for node in ast.walk(function))
        self.count = 0
        """Of the patterns that have been replaced."""

    def rewrite(self) -> None:
        """Replaces all patterns."""
        self._function.body = self._joined(self._function.body)
        self._function.body = self._with_residuals(self._function.body)
        self._nested(self._function)
        ast.fix_missing_locations(self._function)

    def _joined(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Each `v = self.norm(x)` is put into the next statement, if that makes a pattern."""
        done: list[ast.stmt] = []
        for statement in body:
            for name, inner in _bodies(statement):
                setattr(statement, name, self._joined(inner))
            done = self._join(done, statement) or [*done, statement]
        return done

    def _join(self, before: list[ast.stmt], user: ast.stmt) -> list[ast.stmt] | None:
        last = before[-1] if before else None
        if isinstance(last, ast.If):  # the statement moves to the end of each branch
            branches = [self._join(own, copy.deepcopy(user)) for own in (last.body, last.orelse)]
            if not any(branches):
                return None
            last.body = branches[0] or [*last.body, copy.deepcopy(user)]
            last.orelse = branches[1] or [*last.orelse, copy.deepcopy(user)]
            return before
        name, value = _assignment(last)
        if not (name and self._norm_of(value, self._roles.row_norms | self._roles.group_norms)):
            return None
        if not isinstance(user, ast.Assign | ast.Return) or user.value is None:
            return None
        is_last_use = isinstance(user, ast.Return) or _assignment(user)[0] == name
        is_only_use = sum(load.id == name for load in self._loads) == 1
        if sum(_is_load(node, name) for node in ast.walk(user)) != 1 or not (
            is_last_use or is_only_use
        ):
            return None
        joined = _Substitution(name, value).visit(copy.deepcopy(user))
        first = joined.value
        # Nothing else may run before the norm does, so only calls can lie around the pattern.
        while not (found := self._pattern(first)) and _argument(first) and _is_pure(first.func):
            first = first.args[0]
        return (
            [*before[:-1], joined]
            if found and any(own is value for own in ast.walk(first))
            else None
        )

    def _with_residuals(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """For a sum, perhaps a second name for it, and its norm."""
        done: list[ast.stmt] = []
        for statement in body:
            for name, inner in _bodies(statement):
                setattr(statement, name, self._with_residuals(inner))
            result, value = _assignment(statement)
            argument = self._norm_of(value, self._roles.row_norms)
            tail = [_assignment(own) for own in done[-2:]]
            has_alias = len(tail) == 2 and _is_load(tail[1][1], tail[0][0] or "?")
            names, total = (
                ([tail[0][0], tail[1][0]], tail[0][1])
                if has_alias
                else ([own for own, _ in tail[-1:]], tail[-1][1] if tail else None)
            )
            if not (
                isinstance(argument, ast.Name) and argument.id in names and _is_op(total, ast.Add)
            ):
                done.append(statement)
                continue
            stays = all(self._stays(name, statement) for name in names if name != result)
            call = self._call(
                "added", statement, value.func, total.left, total.right, ast.Constant(stays)
            )
            first, *others = ast.parse(
                f"{names[0]}, {_NORMALISED} = 0; {result} = {_NORMALISED}; del {_NORMALISED}"
            ).body
            for node in (own for made in (first, *others) for own in ast.walk(made)):
                ast.copy_location(node, statement)
            first.value = call  # type: ignore[attr-defined]
            done[-len(names)] = first
            done += others
        return done

    def _stays(self, name: str, statement: ast.stmt) -> bool:
        """Whether a variable is only calculated with after this statement, and so never changed."""
        end = 0 if self._has_loop else statement.end_lineno or 0
        later = [load for load in self._loads if load.id == name and load.lineno > end]
        return name not in self._changed and all(id(load) in self._operands for load in later)

    def _nested(self, node: Any) -> Any:
        """Replaces the patterns that are one expression, but not within other scopes."""
        node = self._pattern(node, replaces=True) or node
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = [self._nested(own) if _is_in_scope(own) else own for own in value]
            elif _is_in_scope(value):
                setattr(node, field, self._nested(value))
        return node

    def _pattern(self, node: Any, replaces: bool = False) -> Any:
        """The call that stands for this expression, if it is a pattern."""
        found: tuple[Any, ...] = ()
        inner = _argument(node)
        if inner and ast.unparse(node.func) in self._roles.silus:
            if x := self._norm_of(inner, self._roles.group_norms):
                found = ("activated", node, inner.func, node.func, x, _attribute("keeps_layout"))
        elif _is_op(total := self._norm_of(node, self._roles.row_norms), ast.Add) and replaces:
            call = self._call("added", node, node.func, total.left, total.right, ast.Constant(True))
            return ast.copy_location(ast.Subscript(call, ast.Constant(1), ast.Load()), node)
        for product, shift in _operands(node, ast.Add):
            for norm, factor in _operands(product, ast.Mult):
                x, scale = self._norm_of(norm, self._roles.row_norms), _scale_of(factor)
                if x and scale and _is_pure(scale) and _is_pure(shift):
                    found = ("modulated", node, norm.func, x, scale, shift)
        return found and (self._call(*found) if replaces else True)

    def _call(self, name: str, place: Any, *arguments: Any) -> ast.Call:
        self.count += 1
        return ast.copy_location(ast.Call(_attribute(name), list(arguments), []), place)

    def _norm_of(self, node: Any, norms: Collection[str]) -> Any:
        """The argument, if this is a call of one of these norms."""
        argument = _argument(node)
        return argument if argument and ast.unparse(node.func) in norms else None


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self._name, self._value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._value if _is_load(node, self._name) else node


def _attribute(name: str) -> ast.expr:
    return ast.Attribute(ast.Name("self", ast.Load()), f"_portable_{name}", ast.Load())


def _bodies(statement: ast.stmt) -> list[tuple[str, list[ast.stmt]]]:
    """Not those of `try`, whose handlers would see what is assigned, and when."""
    if not isinstance(statement, ast.If | ast.For | ast.While):
        return []
    return [("body", statement.body), ("orelse", statement.orelse)]


def _is_in_scope(node: Any) -> bool:
    return isinstance(node, ast.AST) and not isinstance(
        node, ast.FunctionDef | ast.Lambda | ast.ClassDef
    )


def _is_load(node: Any, name: str = "") -> Any:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and name in ("", node.id)


def _is_op(node: Any, op: type) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, op)


def _operands(node: Any, op: type) -> list[tuple[Any, Any]]:
    """In both orders."""
    return [(node.left, node.right), (node.right, node.left)] if _is_op(node, op) else []


def _assignment(statement: Any) -> tuple[str, Any]:
    """The name and the value of `name = value`."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name, value
    return "", None


def _argument(node: Any) -> Any:
    """That of a call with just one."""
    match node:
        case ast.Call(args=[argument], keywords=[]) if not isinstance(argument, ast.Starred):
            return argument
    return None


def _scale_of(factor: Any) -> Any:
    """The scale in `1 + scale` or `(1 + scale)[index]`."""
    if isinstance(factor, ast.Subscript) and (scale := _scale_of(factor.value)):
        return ast.copy_location(ast.Subscript(scale, factor.slice, ast.Load()), factor)
    for one, scale in _operands(factor, ast.Add):
        if isinstance(one, ast.Constant) and type(one.value) in (int, float) and one.value == 1:
            return scale
    return None


def _is_pure(node: Any) -> bool:
    """Whether an expression only names or views something, and so may be evaluated earlier."""
    calls = [own.func for own in ast.walk(node) if isinstance(own, ast.Call)]
    is_view = all(getattr(own, "attr", "") in ("unsqueeze", "view", "reshape") for own in calls)
    return is_view and not any(isinstance(own, ast.NamedExpr) for own in ast.walk(node))
