"""Short float32 vectors inside compiled loops.

numba vectorises along a loop, but not across the channels of one voxel nor over scattered reads. These give it both,
as portable LLVM vectors. Nothing here checks bounds, and arrays must be C-contiguous; offsets count elements.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLOAT = ir.FloatType()
_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Lanes{count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Vector) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.count))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(_FLOAT, count).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """`count` (a constant) consecutive values of `array`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, count.literal_value), align=4)

    return Vector(count.literal_value)(array, offset, count), build


@intrinsic
def store(typing: Any, array: Any, offset: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, values.count), align=4)
        return context.get_dummy_value()

    return types.none(array, offset, values), build


@intrinsic
def element(typing: Any, values: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(values, index), build


@intrinsic
def total(typing: Any, values: Any) -> Any:
    """The sum of all lanes, whose number is a power of two."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            low, high = (_shuffle(builder, vector, vector, range(start, start + half)) for start in (0, half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(values), build


@intrinsic
def smaller(typing: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments)

    return left(left, right), build


@intrinsic
def larger(typing: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return left(left, right), build


@intrinsic
def rounded(typing: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{values.count}f32")
        return builder.call(function, arguments)

    return values(values), build


def _define_arithmetic(python_operator: Callable[[Any, Any], Any], instruction: str) -> None:
    """`lanes <op> lanes` and `lanes <op> number`."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            if not isinstance(right, Vector):
                number = context.cast(builder, second, right, types.float32)
                second = builder.insert_element(cgutils.get_null_value(first.type), number, _INDEX(0))
                second = _shuffle(builder, second, second, [0] * left.count)
            return getattr(builder, instruction)(first, second, flags=["contract"])

        return left(left, right), build

    @overload(python_operator)
    # numba wants the lambda's exact signature, which cannot have annotations.
    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
