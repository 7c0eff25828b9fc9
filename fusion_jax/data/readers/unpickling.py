"""Reading pickles of arrays and containers without running anything that they name.

Even NumPy's own constructors are not safe to hand to a pickle: they can build an object array from
raw pointers. So each admitted name gives a stand-in that only notes its arguments, and the arrays
are built afterwards from plain bytes.
"""

import math
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fusion_jax.errors import UserError

_PLAIN_TYPE = re.compile(r"[<>|=]?[biufcSUO]\d+")


class _Pending:
    """A call to NumPy that the pickle asked for, with the state that it then set."""

    def __init__(self, what: str, arguments: tuple) -> None:
        self.what, self.arguments = what, arguments
        self.state: Any = ()

    def __setstate__(self, state: Any) -> None:
        self.state = state


_NUMPY = {
    "numpy.dtype": "dtype",
    "numpy.ndarray": "ndarray",
    "numpy.core.multiarray._reconstruct": "array",
    "numpy.core.multiarray.scalar": "scalar",
    "numpy.core.numeric._frombuffer": "buffer",
}
_CONTAINERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": dict,
    "collections.defaultdict": lambda *factory: {},
    "builtins.dict": dict,
    "builtins.list": list,
    "builtins.set": list,
    "builtins.frozenset": list,
    # How Python 3 writes bytes under the old protocols.
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        known = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        # A new function each time, so that a pickle can alter nothing that outlives it.
        if known in _NUMPY:
            return lambda *arguments: _Pending(_NUMPY[known], arguments)
        if known in _CONTAINERS:
            return lambda *arguments: _CONTAINERS[known](*arguments)
        raise UserError(f"it refers to {module[:80]}.{name[:80]}")


def load_pickle(path: Path) -> Any:
    """The pickle's dicts, lists, arrays, numbers and text. Byte strings come back as text."""
    try:
        with path.open("rb") as file:
            return _resolve(_Unpickler(file, encoding="bytes").load(), {})
    except UserError as error:
        raise UserError(
            f"{path} is refused, and nothing in it was run: {error}. Only NumPy arrays, dicts, "
            "lists, numbers and text are read: save the data as those, or as .npz or CSV."
        ) from None
    except OSError:
        raise
    # A damaged pickle can raise nearly anything.
    except Exception as error:
        raise UserError(
            f"{path} is damaged or is no pickle ({type(error).__name__}: {str(error)[:80]}): "
            "fetch or save it again."
        ) from None


def _resolve(value: Any, done: dict[int, Any]) -> Any:
    """`done` keeps what the pickle shares shared, as LMF's file does with its features."""
    if isinstance(value, bytes):
        return value.decode()
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) not in done:
        if isinstance(value, dict):
            done[id(value)] = {str(_resolve(k, done)): _resolve(x, done) for k, x in value.items()}
        elif isinstance(value, list | tuple | set | frozenset):
            done[id(value)] = [_resolve(item, done) for item in value]
        elif isinstance(value, _Pending):
            done[id(value)] = _array(value, done)
        else:
            raise UserError(f"it holds a {type(value).__name__}")
    return done[id(value)]


def _array(call: _Pending, done: dict[int, Any]) -> Any:
    if call.what == "scalar":
        kind, data = call.arguments
        # An empty string has a type of size 0, which frombuffer refuses.
        return np.frombuffer(data, _dtype(kind))[0].item() if _dtype(kind).itemsize else ""
    if call.what == "buffer":
        data, kind, shape, order, *axes = call.arguments
        array = np.frombuffer(data, _dtype(kind))
        if order == "K":
            return array.reshape(shape).transpose(axes[0])
        return array.reshape(shape, order=order)
    if call.what != "array":
        raise UserError(f"it calls numpy.{call.what}")
    shape, kind, is_fortran, data = call.state[-4:]
    if _dtype(kind).hasobject:
        return np.fromiter(_resolve(data, done), object, math.prod(shape)).reshape(shape)
    return np.frombuffer(data, _dtype(kind)).reshape(shape, order="F" if is_fortran else "C")


def _dtype(call: _Pending) -> np.dtype:
    code = _resolve(call.state[1], {}) + _resolve(call.arguments[0], {})
    if not _PLAIN_TYPE.fullmatch(code):
        raise UserError(f"it holds an array of type {code[:20]}")
    return np.dtype(object if "O" in code else code)
