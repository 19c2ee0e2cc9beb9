"""Digests the syntax tree of a user's function, which shows an edit that came without a new version.

Comments, docstrings, formatting, the function's name and place, and the version of Python do not change a digest.
"""

import ast
import dis
import functools
import importlib.machinery
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import xxhash

from shardsmith.options.functions import NamedFunction

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED_FIELDS = ("ctx", "kind", "type_comment")
_WITH_OPERAND = {*dis.hasconst, *dis.hasname, *dis.hascompare}


@dataclass(frozen=True)
class FunctionText:
    """The source of a function, as its file has it now."""

    name: str
    path: str
    digest: str
    is_loaded: bool  # whether this process runs that text, and not one from before an edit


def text_of(function: Callable[..., Any]) -> FunctionText | None:
    """Returns None where there is no source, as for compiled code or a function that was typed at a prompt."""
    if (plain := _unwrapped(function)) is None:
        return None
    code = plain.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, plain.__globals__))
    # A notebook or an import hook may compile other code than the text says.
    is_ordinary = type(plain.__globals__.get("__loader__")) is importlib.machinery.SourceFileLoader
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them on import
            tree = ast.parse(source)
            module = compile(tree, code.co_filename, "exec", dont_inherit=True) if is_ordinary else None
    except (SyntaxError, ValueError, RecursionError):
        return None
    if (node := _definition(tree, code)) is None:
        return None
    compiled = [each for each in _nested(module) if each.co_name == code.co_name] if module else [code]
    is_loaded = any(_operands(each) == _operands(code) for each in compiled)
    digest = xxhash.xxh3_128_hexdigest(ascii(_canonical(node, ignored="name")).encode())
    return FunctionText(code.co_name, code.co_filename, digest, is_loaded)


def _unwrapped(function: Any) -> FunctionType | None:
    """Looks through names, decorators, partial applications, methods and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, NamedFunction):
        return _unwrapped(function.target)
    if isinstance(function, functools.partial):
        return _unwrapped(function.func)
    if inspect.ismethod(function):
        return _unwrapped(function.__func__)
    if isinstance(function, FunctionType):
        return function
    call = inspect.getattr_static(type(function), "__call__", None)
    return _unwrapped(call) if isinstance(call, FunctionType) else None


def _definition(tree: ast.Module, code: CodeType) -> _Definition | None:
    definitions = (node for node in ast.walk(tree) if isinstance(node, _Definition))
    named = [node for node in definitions if getattr(node, "name", "<lambda>") == code.co_name]
    if len(named) > 1:
        named = [node for node in named if _first_line(node) == code.co_firstlineno]
    if len(named) > 1:  # lambdas on one line, of which the innermost comes last
        named = [node for node in named if _spans(node, code)][-1:]
    return named[0] if named else None


def _first_line(node: _Definition) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _spans(node: _Definition, code: CodeType) -> bool:
    """Whether the instructions that have a place all begin inside the node."""
    starts = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    first, last = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return bool(starts) and all(first <= start < last for start in starts)


def _canonical(value: object, ignored: str = "") -> object:
    """Returns a tree as plain values. Empty fields are left out, because new versions of Python add such fields."""
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if not isinstance(value, ast.AST):
        return value
    fields = {name: field for name, field in ast.iter_fields(value) if name not in (*_IGNORED_FIELDS, ignored)}
    if isinstance(value, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        fields["body"] = value.body if ast.get_docstring(value, clean=False) is None else value.body[1:]
    if isinstance(value, ast.JoinedStr):  # versions of Python differ in the empty texts that they put into f-strings
        fields["values"] = [part for part in value.values if not isinstance(part, ast.Constant) or part.value]
    filled = sorted(name for name, field in fields.items() if field not in (None, []))
    return type(value).__name__, [(name, _canonical(fields[name])) for name in filled]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _operands(code: CodeType) -> list[object]:
    """Returns the names, constants and operators that code uses. Unlike its bytes, formatting leaves these alone."""
    functions = [each for each in _nested(code) if each.co_flags & inspect.CO_OPTIMIZED]  # a class holds line numbers
    steps = (step for function in functions for step in dis.get_instructions(function))
    return [
        step.argrepr if step.opname == "BINARY_OP" else step.argval
        for step in steps
        if (step.opname == "BINARY_OP" or step.opcode in _WITH_OPERAND) and not isinstance(step.argval, CodeType)
    ]
