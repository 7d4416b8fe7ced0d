"""Labels that a function computes from `SimulatorState`. Importing this module does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from auxnav.common.array_namespace import Array
from auxnav.common.errors import ConfigError, InputError

if TYPE_CHECKING:
    from torch import Tensor

    from auxnav.tasks.environment import BatchedNavigationEnv
    from auxnav.tasks.simulator_state import SimulatorState


@dataclass(frozen=True)
class CustomLabel:
    """A label for `AuxiliaryTask.labels` or `make_env(labels=...)`.

    Attributes:
        name: The label's key in `batch.labels` and in `info`.
        compute: Returns an (N, *shape) tensor for the N environments of its argument. On a GPU it is captured
            in a CUDA graph, so it must not read tensor values on the host or keep state between calls.
        shape: The shape of one environment's value.
    """

    name: str
    compute: Callable[[SimulatorState], Tensor]
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier() and not self.name.startswith("_")):
            raise ValueError(
                f"a label's `name` must be an identifier that starts with a letter: {self.name!r}"
            )
        if not callable(self.compute):
            raise TypeError(f"`compute` of the label `{self.name}` must be a function: {self.compute!r}")
        if not (isinstance(self.shape, tuple) and all(isinstance(size, int) for size in self.shape)):
            raise TypeError(f"`shape` of the label `{self.name}` must be a tuple of integers: {self.shape!r}")

    @property
    def source_file(self) -> str:
        """The file that defines `compute`, for error messages."""
        function = getattr(self.compute, "func", self.compute)  # A `functools.partial` has no code.
        return function.__code__.co_filename if hasattr(function, "__code__") else "labels"

    def compute_values(self, env: BatchedNavigationEnv) -> Array:
        """Call `compute`, check its result, and return that in the array type of `env`."""
        import torch

        state = env.simulator_state
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if state.device.type != "cpu":  # Tensor factories then allocate on the device.
                stack.enter_context(state.device)
            if torch.amp.is_autocast_available(state.device.type):
                # A rollout may run under bfloat16 autocast, which would round world coordinates.
                stack.enter_context(torch.autocast(state.device.type, enabled=False))
            try:
                values = self.compute(state)
            except InputError:
                raise
            except Exception as error:
                reason = f"the label `{self.name}` raised {type(error).__name__}: {error}"
                hint = "Correct its function; --debug shows the traceback."
                raise ConfigError(self.source_file, reason, hint) from error

        if not isinstance(values, torch.Tensor):
            reason = f"the label `{self.name}` returned a value of type {type(values).__name__}"
            raise ConfigError(self.source_file, reason, "Return a torch tensor.")
        expected_shape = (len(env.env_indices), *self.shape)
        if values.shape != expected_shape:
            reason = f"the label `{self.name}` has the shape {tuple(values.shape)}, not {expected_shape}"
            hint = f"Return one row for each environment, with the declared `shape`, {self.shape}."
            raise ConfigError(self.source_file, reason, hint)
        if values.dtype == torch.bfloat16:  # NumPy lacks this dtype.
            values = values.float()
        return values.numpy() if env.device is None else values


type LabelSpec = str | CustomLabel  # A string names a built-in label.


def index_labels(labels: Iterable[LabelSpec], builtin_names: Iterable[str]) -> Mapping[str, LabelSpec]:
    """Return `labels` by name, sorted and without duplicates. Raise `ConfigError` for a name clash."""
    builtin_names = set(builtin_names)
    labels_by_name: dict[str, LabelSpec] = {}
    for label in labels:
        if isinstance(label, str):
            labels_by_name[label] = label
            continue
        if label.name in builtin_names:
            reason = f"the label name `{label.name}` is taken by auxnav"
            raise ConfigError(label.source_file, reason, "Rename the label.")
        other = labels_by_name.setdefault(label.name, label)
        if isinstance(other, CustomLabel) and not _is_same_definition(label, other):
            reason = f"the label name `{label.name}` is also defined in {other.source_file}"
            hint = "Rename one of the labels, or import both from one module."
            raise ConfigError(label.source_file, reason, hint)
    return dict(sorted(labels_by_name.items()))


def _is_same_definition(first: CustomLabel, second: CustomLabel) -> bool:
    """A file that two tasks of a recipe name is executed twice, which creates equal code objects."""
    first_code = getattr(first.compute, "__code__", None)
    return first == second or (
        first_code is not None
        and not first_code.co_freevars
        and first_code == getattr(second.compute, "__code__", None)
        and (first.source_file, first.shape) == (second.source_file, second.shape)
    )
