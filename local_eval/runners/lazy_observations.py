"""An observation dictionary that renders an image only when it is read."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

_PENDING: Any = object()
_RENDER_LOCK = threading.Lock()  # An agent may read from several threads.


def _require_all_values(method: Callable[..., Any]) -> Any:  # noqa: ANN401 (it keeps the overloads of `dict`)
    """Wrap a method of `dict` that reads the stored values directly."""

    @wraps(method)
    def call_method(*arguments: object) -> object:
        for argument in arguments:
            if isinstance(argument, LazyObservations):
                argument.render_pending_values()
        return method(*arguments)

    return call_method


class LazyObservations(dict[str, Any]):
    """A `dict` subclass, as Habitat's `Observations` is. A deferred key is present like any other."""

    _render_sensor: Callable[[str], object]

    def defer_values(self, keys: list[str], render_sensor: Callable[[str], object]) -> None:
        """Call `render_sensor(key)` at the first read of each of `keys`."""
        self._render_sensor = render_sensor
        self.update(dict.fromkeys(keys, _PENDING))

    def render_pending_values(self) -> None:
        for key in list(self):
            self.get(key)

    def __getitem__(self, key: str) -> Any:  # noqa: ANN401
        with _RENDER_LOCK:
            if super().__getitem__(key) is _PENDING:
                self[key] = self._render_sensor(key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        """With this override, CPython calls `__getitem__` in `dict(self)`, `**self` and `other.update`."""
        return super().__iter__()

    def __reduce__(self) -> tuple[object, ...]:
        """Copy and pickle as a plain `dict`."""
        return dict, (dict(self),)

    def get(self, key: str, default: object = None) -> Any:  # noqa: ANN401
        return self[key] if key in self else default  # noqa: SIM401 (that would recurse)

    def pop(self, key: str, *default: object) -> Any:  # noqa: ANN401
        self.get(key)
        return super().pop(key, *default)

    __eq__ = _require_all_values(dict.__eq__)
    __ne__ = _require_all_values(dict.__ne__)
    __or__ = _require_all_values(dict.__or__)
    __repr__ = _require_all_values(dict.__repr__)
    copy = _require_all_values(dict.copy)
    items = _require_all_values(dict.items)
    popitem = _require_all_values(dict.popitem)
    setdefault = _require_all_values(dict.setdefault)
    values = _require_all_values(dict.values)
