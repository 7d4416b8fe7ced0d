"""Parses a pickle into inert data. It imports no module and calls no function that the pickle names.

`pickle.Unpickler` with a restricted `find_class` would still allocate a memo of any size that the pickle
declares, hash arbitrarily nested tuples, and set attributes on the allowed functions.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

PERSISTENT_ID = "persistent id"  # The `name` of a reference to data outside the pickle.

_MAX_OPCODE_COUNT = 2_000_000  # A habitat-baselines checkpoint has fewer than 100,000.
_MAX_NAME_LENGTH = 200
_MAX_MEMO_INDEX = 2**32 - 1  # Unbounded indices could share one hash, so parsing would take quadratic time.
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL_SUFFIXES = ("INT", "INT1", "INT2", "LONG", "LONG1", "LONG4", "FLOAT")
_LITERAL_INFIXES = ("UNICODE", "STRING", "BYTE")
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False, repr=False)
class PickledObject:
    """A reference to the global `name`, as `module.attribute`, or the description of a call to it."""

    name: str
    arguments: tuple[Any, ...] = ()
    items: dict[Any, Any] = field(default_factory=dict)  # Of a mapping.
    elements: list[Any] = field(default_factory=list)  # Of a sequence or a set.
    state: Any = None


def parse_pickle(file: IO[bytes], persistent_ids: list[PickledObject] | None = None) -> object:
    """Return the next pickle in `file` as built-in containers, scalars and `PickledObject`s.

    The result may contain cycles, and its mappings keep only their string keys. Each persistent id is also
    appended to `persistent_ids`. Raises ValueError if the pickle is malformed or too long.
    """
    machine = _StackMachine()
    try:
        for opcode_index, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if opcode_index == _MAX_OPCODE_COUNT:
                raise ValueError(f"the pickle has more than {_MAX_OPCODE_COUNT:,} opcodes")
            machine.apply_opcode(opcode.name, argument)
            if opcode.name == "BINPERSID" and persistent_ids is not None:
                persistent_ids.append(machine.stack[-1])
        return machine.stack.pop()
    except (AttributeError, LookupError, TypeError, OverflowError) as error:
        raise ValueError("the pickle is malformed") from error


def get_items(mapping: object) -> dict[Any, Any]:
    """Return the items of a parsed dictionary or dictionary subclass. Any other value has none."""
    if isinstance(mapping, PickledObject):
        return mapping.items
    return mapping if isinstance(mapping, dict) else {}


class _StackMachine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, object] = {}

    def apply_opcode(self, name: str, argument: Any) -> None:  # noqa: ANN401 (The type depends on `name`.)
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._outer_stacks.append(self.stack)
                self.stack = []
            case "POP":
                self.stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                if not 0 <= argument <= _MAX_MEMO_INDEX:
                    raise ValueError(f"the pickle has a memo index outside 0 to {_MAX_MEMO_INDEX:,}")
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._pop_values(1) if name == "APPEND" else self._pop_to_mark()
                target = self.stack[-1]
                (target if isinstance(target, list) else target.elements).extend(values)
            case "SETITEM" | "SETITEMS":
                values = self._pop_values(2) if name == "SETITEM" else self._pop_to_mark()
                pairs = zip(values[::2], values[1::2], strict=True)
                get_items(self.stack[-1]).update(pair for pair in pairs if isinstance(pair[0], str))
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case _:
                value = self._create_value(name, argument)  # This may replace `self.stack`.
                self.stack.append(value)

    def _create_value(self, name: str, argument: Any) -> object:  # noqa: ANN401
        match name:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "FROZENSET":
                return tuple(self._pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop_values(_TUPLE_LENGTHS[name]))
            case "GLOBAL":
                return PickledObject(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return PickledObject(".".join(part[:_MAX_NAME_LENGTH] for part in self._pop_values(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *_ = self._pop_values(3 if name == "NEWOBJ_EX" else 2)
                return PickledObject(function.name, arguments)
            case "BINPERSID":
                return PickledObject(PERSISTENT_ID, self.stack.pop())
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name.endswith(_LITERAL_SUFFIXES) or any(infix in name for infix in _LITERAL_INFIXES):
            return argument
        raise ValueError(f"the pickle has the opcode {name}, which torch.save does not write")

    def _pop_values(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        values = self.stack
        self.stack = self._outer_stacks.pop()
        return values
