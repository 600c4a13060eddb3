"""Makes NumPy's or PyTorch's tensors of checked bytes, without a copy."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from ..compact.planes import load_numpy
from ..errors import WarmstartError, quoted

Wrap = Callable[[memoryview, list[int]], object]

# By safetensors' name, the name that PyTorch and NumPy (or ml_dtypes) share.
_DTYPES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}
# What the eight codes of F4 without its sign bit mean.
_F4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def wrapper_for(framework: str, dtype: str) -> Wrap:
    try:
        # Before PyTorch, which could enter NumPy by a submodule while a reader imports it, and find it half made.
        load_numpy()
        library = import_module(framework)
    except ImportError:
        raise WarmstartError("invalid", f"{framework} is not installed.", f"Run `pip install {framework}`.") from None
    make = _for_torch if framework == "torch" else _for_numpy
    if dtype in _DTYPES and (wrap := make(library, _DTYPES[dtype])):
        return wrap
    is_extra = framework == "numpy" and dtype in _DTYPES
    hint = "Run `pip install ml_dtypes`." if is_extra else "Leave such tensors out with `pattern`, or pull the files."
    raise WarmstartError("invalid", f"{framework} has no type for tensors of {quoted(dtype)}.", hint)


def _for_torch(torch: ModuleType, name: str) -> Wrap | None:
    dtype = getattr(torch, name, None)

    def wrap(memory: memoryview, shape: list[int]) -> object:
        # `frombuffer` refuses an empty buffer.
        return torch.frombuffer(memory, dtype=dtype).reshape(shape) if memory else torch.empty(shape, dtype=dtype)

    def wrap_pairs(memory: memoryview, shape: list[int]) -> object:
        # One element of PyTorch's is two of the file's, as safetensors itself loads them.
        if shape[-1] % 2:
            message = f"PyTorch holds F4 in pairs, so it has no tensor of the shape {shape}."
            raise WarmstartError("invalid", message, 'Read it with framework="numpy".')
        return wrap(memory, [*shape[:-1], shape[-1] // 2])

    return None if dtype is None else wrap_pairs if name == _DTYPES["F4"] else wrap


def _for_numpy(numpy: ModuleType, name: str) -> Wrap | None:
    dtype: object = name
    if name.startswith(("bfloat", "float8")):
        dtype = None
        with suppress(ImportError, AttributeError):
            dtype = getattr(import_module("ml_dtypes"), name)

    def wrap(memory: memoryview, shape: list[int]) -> object:
        return numpy.frombuffer(memory, dtype).reshape(shape)

    def widen(memory: memoryview, shape: list[int]) -> object:
        # A bfloat16 is the upper half of the float32 with the same value.
        return numpy.left_shift(numpy.frombuffer(memory, "uint16"), 16, dtype="uint32").view("float32").reshape(shape)

    def unpack(memory: memoryview, shape: list[int]) -> object:
        # NumPy has no type of less than a byte. Each byte is two values, the first in its low half.
        values = [*_F4_MAGNITUDES, *(-each for each in _F4_MAGNITUDES)]
        pairs = numpy.array([(low, high) for high in values for low in values], "float32")
        return pairs[numpy.frombuffer(memory, "uint8")].reshape(shape)

    if name == _DTYPES["F4"]:
        return unpack
    return wrap if dtype is not None else widen if name == "bfloat16" else None
