"""Questions about nodes of Python's syntax tree. Each gives something false for any other node."""

import ast
from typing import Any

_VIEWS = ("unsqueeze", "view", "reshape")


def loads(tree: ast.AST, name: str) -> list[ast.Name]:
    """The places that read a variable."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == name)
    return [node for node in names if isinstance(node.ctx, ast.Load)]


def is_unbound_or_changed(tree: ast.AST, name: str) -> bool:
    """Whether `del name` or `name += ...` stands anywhere."""
    targets: list[Any] = [node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)]
    targets += [
        own for node in ast.walk(tree) if isinstance(node, ast.Delete) for own in ast.walk(node)
    ]
    return name in map(variable, targets)


def variable(node: Any) -> str:
    """The name, if the expression is a variable."""
    return node.id if isinstance(node, ast.Name) else ""


def assignment(statement: Any) -> tuple[str, Any]:
    """The name and the value of `name = value`."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name, value
    return "", None


def argument(node: Any) -> Any:
    """That of a call with just one."""
    match node:
        case ast.Call(args=[only], keywords=[]) if not isinstance(only, ast.Starred):
            return only
    return None


def operands(node: Any, operator: type) -> tuple[Any, Any]:
    """Those of `a + b` or `a * b`, or else two Nones."""
    is_such = isinstance(node, ast.BinOp) and isinstance(node.op, operator)
    return (node.left, node.right) if is_such else (None, None)


def is_pure(node: ast.AST) -> bool:
    """Whether an expression calls nothing but views, and so may be evaluated earlier."""
    parts = list(ast.walk(node))
    called = [getattr(part.func, "attr", "") for part in parts if isinstance(part, ast.Call)]
    assigns = any(isinstance(part, ast.NamedExpr) for part in parts)
    return all(name in _VIEWS for name in called) and not assigns


def bodies(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Not those of `try`, whose handlers would see what is assigned, and when."""
    if isinstance(statement, ast.If | ast.For | ast.While):
        return [statement.body, statement.orelse]
    return []
