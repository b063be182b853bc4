"""Teaches Numba the vector type of `vector.py`, and its operators. Only the compiler imports this."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, models, register_model, type_callable

from gpukm.backend.cpu.vector import as_vectors, vector_among


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _define_operator(symbol: Any, on_floats: str | None, on_integers: str, relation: str = "") -> None:
    @type_callable(symbol)
    def _type(context: Any) -> Callable[..., Any]:
        def typer(left: types.Type, right: types.Type) -> Vector | None:
            vector = vector_among(left, right)
            return Vector(types.boolean, vector.lanes) if vector and relation else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_float = isinstance(vector_among(*signature.args).dtype, types.Float)
        emit = getattr(builder, on_floats if is_float and on_floats else on_integers)
        operands = as_vectors(context, builder, signature.args, values)
        return emit(relation, *operands) if relation else emit(*operands)

    for pair in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(symbol, *pair)(lower)


for _symbols, _on_floats, _on_integers in [
    ((operator.add, operator.iadd), "fadd", "add"),
    ((operator.sub, operator.isub), "fsub", "sub"),
    ((operator.mul, operator.imul), "fmul", "mul"),
    ((operator.truediv,), "fdiv", "sdiv"),
    ((operator.and_,), None, "and_"),
    ((operator.or_, operator.ior), None, "or_"),
    ((operator.lshift,), None, "shl"),
    ((operator.rshift,), None, "ashr"),
]:
    for _symbol in _symbols:
        _define_operator(_symbol, _on_floats, _on_integers)
for _relation, _name in {"<": "lt", "<=": "le", ">": "gt", "==": "eq", "!=": "ne"}.items():
    _define_operator(getattr(operator, _name), "fcmp_ordered", "icmp_signed", _relation)
