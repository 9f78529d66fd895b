"""Finds a norm's neighbours in the syntax tree of a `forward`, and makes one call of them.

    h = self.norm(h)
    h = self.act(h)                          h = activated(self.norm, self.act, h, ...)

    self.norm(x) * (1 + scale) + shift       modulated(self.norm, x, scale, shift)

    h = residual + h
    y = self.norm(h)                         h, y = added(self.norm, residual, h, ...)

A pattern counts only if nothing else can see the value that it no longer makes.
"""

import ast
import copy
from collections.abc import Collection
from typing import Any, NamedTuple

from portable_kernels.torch.fusion import syntax

PREFIX = "_portable_"
"""Of the attributes by which a rewritten `forward` finds the functions of `calls`."""


class Roles(NamedTuple):
    """The parts of a block, as its `forward` writes them: "self.norm" or "F.silu"."""

    row_norms: Collection[str]
    group_norms: Collection[str]
    silus: Collection[str]


class _Pattern(NamedTuple):
    """An expression that one of the functions of `calls` can stand for."""

    function: str
    norm: Any
    """The call of the norm within it."""
    arguments: tuple[Any, ...]


def rewrite(function: Any, roles: Roles) -> bool:
    """Changes a function's tree in place, and tells whether it had a pattern."""
    rewriter = _Rewriter(copy.deepcopy(function), roles)
    rewriter.join_statements(function.body)
    rewriter.fuse_residuals(function.body)
    rewriter.generic_visit(function)
    ast.fix_missing_locations(function)
    return rewriter.has_fused


class _Rewriter(ast.NodeTransformer):
    """As a transformer, it replaces the patterns that are one expression."""

    def __init__(self, original: ast.AST, roles: Roles) -> None:
        self._original, self._roles, self.has_fused = original, roles, False
        self._keeps_layout = _keeps_layout(original, roles)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef):
            return node  # where `self` may be something else
        if found := self._pattern(node):
            node = self._call(found.function, node, found.norm.func, *found.arguments)
        elif all(terms := syntax.operands(_argument_of(node, self._roles.row_norms), ast.Add)):
            call = self._call("added", node, vars(node)["func"], *terms, ast.Constant(True))
            node = ast.copy_location(ast.Subscript(call, ast.Constant(1), ast.Load()), node)
        return self.generic_visit(node)

    def join_statements(self, body: list[ast.stmt]) -> None:
        """Puts each `v = self.norm(x)` into the next statement, if that makes a pattern."""
        done: list[ast.stmt] = []
        for statement in body:
            for inner in syntax.bodies(statement):
                self.join_statements(inner)
            done = self._joined(done, statement) or [*done, statement]
        body[:] = done

    def fuse_residuals(self, body: list[ast.stmt]) -> None:
        """For a sum, perhaps a second name for it, and its norm, in statements of their own."""
        for place in reversed(range(len(body))):
            for inner in syntax.bodies(body[place]):
                self.fuse_residuals(inner)
            name, total = syntax.assignment(body[place])
            following = [syntax.assignment(own) for own in body[place + 1 : place + 3]]
            names = [name]
            if following and syntax.variable(following[0][1]) == name:
                names.append(following.pop(0)[0])
            result, norm = following[0] if following else syntax.assignment(None)
            is_of_sum = syntax.variable(_argument_of(norm, self._roles.row_norms)) in names
            if not (name and is_of_sum and all(terms := syntax.operands(total, ast.Add))):
                continue
            end = place + len(names)
            is_private = all(self._is_private(own, body[end]) for own in names if own != result)
            made: Any = ast.parse(f"{name}, {PREFIX}y = None; {result} = {PREFIX}y; del {PREFIX}y")
            for node in ast.walk(made):
                ast.copy_location(node, body[end])
            first, *last = made.body
            first.value = self._call("added", norm, norm.func, *terms, ast.Constant(is_private))
            body[place : end + 1] = first, *body[place + 1 : end], *last

    def _joined(self, before: list[ast.stmt], user: ast.stmt) -> list[ast.stmt] | None:
        """The statements, with the last one's norm inside `user`. None if that is no pattern."""
        last = before[-1] if before else None
        if isinstance(last, ast.If):  # the user moves to the end of each branch
            body, orelse = (self._joined(own, user) for own in (last.body, last.orelse))
            if not (body or orelse):
                return None
            last.body = body or [*last.body, copy.deepcopy(user)]
            last.orelse = orelse or [*last.orelse, copy.deepcopy(user)]
            return before
        name, norm = syntax.assignment(last)
        if not (name and isinstance(user, ast.Assign | ast.Return)):
            return None
        is_last_use = isinstance(user, ast.Return) or syntax.assignment(user)[0] == name
        if len(syntax.loads(user if is_last_use else self._original, name)) != 1:
            return None
        if not is_last_use and syntax.is_unbound_or_changed(self._original, name):
            return None
        joined = _Substitution(name, norm).visit(copy.deepcopy(user))
        # Nothing else may run before the norm does, so only calls can lie around the pattern.
        inner = joined.value
        while not (found := self._pattern(inner)):
            if not (syntax.argument(inner) and syntax.is_pure(inner.func)):
                return None
            inner = syntax.argument(inner)
        return [*before[:-1], joined] if found.norm is norm else None

    def _is_private(self, name: str, statement: ast.stmt) -> bool:
        """Whether a variable is only an operand after this statement."""
        nodes = list(ast.walk(self._original))
        has_loop = any(isinstance(own, ast.For | ast.While) for own in nodes)
        start = (0, 0) if has_loop else (statement.end_lineno or 0, statement.end_col_offset or 0)
        operands = [
            side for own in nodes if isinstance(own, ast.BinOp) for side in (own.left, own.right)
        ]
        later = [
            load
            for load in syntax.loads(self._original, name)
            if (load.lineno, load.col_offset) >= start
        ]
        is_changed = syntax.is_unbound_or_changed(self._original, name)
        return not is_changed and all(load in operands for load in later)

    def _pattern(self, node: Any) -> _Pattern | None:
        norm = syntax.argument(node)
        if (x := _argument_of(norm, self._roles.group_norms)) and _argument_of(
            node, self._roles.silus
        ):
            others = ast.Name("self", ast.Load()), ast.Constant(self._keeps_layout)
            return _Pattern("activated", norm, (node.func, x, *others))
        # In this order alone, since the first operand decides the result's layout.
        product, shift = syntax.operands(node, ast.Add)
        norm, factor = syntax.operands(product, ast.Mult)
        x, scale = _argument_of(norm, self._roles.row_norms), _scale_of(factor)
        if x and scale and syntax.is_pure(scale) and syntax.is_pure(shift):
            return _Pattern("modulated", norm, (x, scale, shift))
        return None

    def _call(self, function: str, place: ast.AST, *arguments: Any) -> ast.Call:
        self.has_fused = True
        method = ast.Attribute(ast.Name("self", ast.Load()), PREFIX + function, ast.Load())
        return ast.copy_location(ast.Call(method, list(arguments), []), place)


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self._name, self._value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._value if syntax.loads(node, self._name) else node


def _keeps_layout(function: Any, roles: Roles) -> bool | None:
    """For `activated`. A view could fail on another layout, which is harmless in a residual block.

    That returns `input + ...`, perhaps divided, which has the layout of its first argument.
    """
    nodes: list[Any] = list(ast.walk(function))
    if any(getattr(node, "attr", "") in ("view", "view_as", "as_strided") for node in nodes):
        return False

    def values(name: str) -> list[Any]:
        return [value for own, value in map(syntax.assignment, nodes) if name and own == name]

    first = "".join(parameter.arg for parameter in function.args.args[1:2])
    for returned in (node.value for node in nodes if isinstance(node, ast.Return)):
        for result in values(syntax.variable(returned)) or [returned]:
            total = syntax.operands(result, ast.Div)[0] or result
            if not first or syntax.variable(syntax.operands(total, ast.Add)[0]) != first:
                return None
    # The input may pass through a shortcut of its own, but not through a norm.
    for part in (part for value in values(first) for part in ast.walk(value)):
        if syntax.variable(part) not in ("", "self", first) or _argument_of(
            part, roles.group_norms
        ):
            return None
    return True


def _argument_of(node: Any, layers: Collection[str]) -> Any:
    """The argument, if this is a call of one of these layers."""
    argument = syntax.argument(node)
    return argument if argument and ast.unparse(node.func) in layers else None


def _scale_of(factor: Any) -> Any:
    """The scale in `1 + scale` or `(1 + scale)[index]`."""
    if isinstance(factor, ast.Subscript) and (scale := _scale_of(factor.value)):
        return ast.copy_location(ast.Subscript(scale, factor.slice, ast.Load()), factor)
    terms = syntax.operands(factor, ast.Add)
    for one, scale in (terms, terms[::-1]):
        if isinstance(one, ast.Constant) and type(one.value) in (int, float) and one.value == 1:
            return scale
    return None
