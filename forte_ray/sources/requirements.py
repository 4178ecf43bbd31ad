"""The conditions of `--require`. Python's parser reads them and Arrow computes them, so none is ever run as code."""

import ast
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ID, RULED_OUT, usable, with_errors
from forte_ray.errors import DeadEnd, InputError, first_line
from forte_ray.schema.properties import PROPERTY_COLUMNS, parse_properties, property_texts

_LONGEST = 1000  # characters
_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_FUNCTIONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.And: "and_kleene",
    ast.Or: "or_kleene",
}
_EXAMPLES = """such as 'width >= 200' or "format in ('JPEG', 'PNG') and not nsfw == 'yes'\""""


@dataclass(frozen=True)
class Requirement:
    text: str
    tree: ast.expr
    names: frozenset[str]  # of the properties and columns that it reads

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ``InputError`` for anything but a condition."""
        try:
            if len(text) > _LONGEST:
                raise ValueError(f"it has over {_LONGEST:,} characters")
            tree = ast.parse(text.strip(), mode="eval").body
            names = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
            if not names:
                raise ValueError("it names no property or column")
            known = parse_properties(pa.array([], pa.string()))
            _value(tree, {name: known[name] if name in PROPERTY_COLUMNS else pa.nulls(0) for name in names})
        except (
            SyntaxError,
            ValueError,
            TypeError,
            OverflowError,
            RecursionError,
            pa.ArrowException,
        ) as error:
            cause = error.msg if isinstance(error, SyntaxError) else first_line(error)
            raise InputError(
                f"Can't use --require {text[:80]!r}: {cause}. Give a condition, {_EXAMPLES}."
            ) from None
        return cls(text, tree, names)

    @property
    def reads_properties(self) -> bool:
        return not self.names.isdisjoint(PROPERTY_COLUMNS)

    def is_met(self, table: pa.Table) -> pa.Array:
        """Return a mask of the rows that meet it. A row that lacks a value doesn't."""
        properties = parse_properties(property_texts(table)) if self.reads_properties else table
        columns = {
            name: (properties if name in PROPERTY_COLUMNS else table)[name].combine_chunks()
            for name in self.names
        }
        try:
            return _as_truth(_value(self.tree, columns)).fill_null(False)
        except (ValueError, TypeError, pa.ArrowException) as error:
            raise DeadEnd(f"--require {self.text!r} doesn't suit these rows: {first_line(error)}.") from None


def requirements_in(texts: str | Sequence[str]) -> list[Requirement]:
    return list(map(Requirement.parse, [texts] if isinstance(texts, str) else texts))


def columns_for(requirements: Sequence[Requirement]) -> list[str]:
    """Return the columns of the source that some requirements read."""
    return sorted({name for one in requirements for name in one.names} - {ID, *PROPERTY_COLUMNS})


def applied(requirements: Sequence[Requirement], table: pa.Table) -> pa.Table:
    """Return the rows with those that fail a requirement marked, so that they travel on as failed rows do."""
    for one in requirements:
        if one.reads_properties and property_texts(table).filter(usable(table)).null_count:
            raise DeadEnd(
                f"--require {one.text!r} needs properties, which these embeddings lack. Give the images."
            )
        table = with_errors(table, pc.if_else(one.is_met(table), None, RULED_OUT + one.text))
    return table


def _value(node: ast.AST, columns: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(id=name):
            return columns[name]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return pc.invert(_as_truth(_value(operand, columns)))
        case ast.BoolOp(op=operator, values=operands):
            truths = (_as_truth(_value(operand, columns)) for operand in operands)
            return functools.reduce(getattr(pc, _FUNCTIONS[type(operator)]), truths)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _FUNCTIONS:
            numbers = [_as_number(_value(side, columns)) for side in (left, right)]
            return pc.call_function(_FUNCTIONS[type(operator)], numbers)
        case ast.Compare(left=first, ops=operators, comparators=others):
            links = zip([first, *others], operators, others, strict=False)
            return functools.reduce(pc.and_kleene, (_compared(*link, columns) for link in links))
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return pa.scalar(ast.literal_eval(node))
    raise ValueError(f"{ast.unparse(node)} is no name, value, sum or comparison")


def _compared(left: ast.expr, operator: ast.cmpop, right: ast.expr, columns: Mapping[str, Any]) -> Any:
    if isinstance(operator, ast.NotIn | ast.IsNot):
        return pc.invert(
            _compared(left, ast.In() if isinstance(operator, ast.NotIn) else ast.Is(), right, columns)
        )
    if isinstance(operator, ast.Is):
        if ast.literal_eval(right) is not None:
            raise ValueError("only None may follow `is`")
        return pc.is_null(_value(left, columns))
    if isinstance(operator, ast.In):
        if isinstance(right, ast.Tuple | ast.List | ast.Set):
            return functools.reduce(
                pc.or_kleene, (_compared(left, ast.Eq(), one, columns) for one in right.elts)
            )
        return pc.match_substring(_value(right, columns).cast(pa.string()), str(ast.literal_eval(left)))
    sides = [_value(side, columns) for side in (left, right)]
    # A CSV file or a side file gives numbers and truths as text.
    if any(pa.types.is_boolean(side.type) for side in sides):
        sides = list(map(_as_truth, sides))
    elif any(pa.types.is_integer(side.type) or pa.types.is_floating(side.type) for side in sides):
        sides = list(map(_as_number, sides))
    else:
        sides = [side.cast(pa.string()) for side in sides]
    return pc.call_function(_FUNCTIONS[type(operator)], sides)


def _as_number(values: Any) -> Any:
    if isinstance(values, pa.Array) and (
        pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    ):
        values = pc.if_else(pc.match_substring_regex(values, _NUMBER), pc.utf8_trim_whitespace(values), None)
    return values.cast(pa.float64(), safe=False)


def _as_truth(values: Any) -> Any:
    return values.cast(pa.bool_())
