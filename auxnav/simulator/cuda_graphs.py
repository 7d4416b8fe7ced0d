"""Captures a function's CUDA kernels in a graph, whose replay avoids Python's launch overhead."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

_MAX_MESSAGE_LENGTH = 300
_NO_KEY = object()

_logger = logging.getLogger(__name__)


class CudaGraphRunner:
    """Calls one function repeatedly. Unless `enabled` is true and `device` is a GPU, every call is eager."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self._stream = torch.cuda.Stream(device) if enabled and device.type == "cuda" else None
        self._key: Hashable = _NO_KEY
        self._graph: Any = None
        self._static_inputs: list[torch.Tensor] = []
        self._static_outputs: Any = None

    def run_function[Outputs](
        self, key: Hashable, function: Callable[..., Outputs], *arguments: object
    ) -> Outputs:
        """Return `function(*arguments)`, by replaying a graph where possible.

        Call 1 with a `key` runs eagerly as a warm-up, call 2 is captured, and later calls replay the capture.
        `key` must therefore change with every Python value and buffer address that `function` uses, and
        `function` must not modify Python state. `arguments` are tensors, or nested tuples, lists and mappings
        of tensors. Each replay overwrites the arguments and the outputs of the captured call.
        """
        if key != self._key:
            self._key = key
            self._static_inputs = []
            self._static_outputs = None
        elif self._stream and not self._static_inputs:
            self._capture_graph(function, arguments)
        if not self._static_inputs:
            return function(*arguments)
        for static_input, tensor in zip(self._static_inputs, flatten_tensors(arguments), strict=True):
            if static_input.data_ptr() != tensor.data_ptr():
                static_input.copy_(tensor)
        self._graph.replay()
        return self._static_outputs

    def _capture_graph(self, function: Callable[..., object], arguments: tuple) -> None:
        """Capture into the previous graph's memory pool. After a failure, all later calls run eagerly.

        The `torch.cuda.graph` context manager would synchronize and empty the allocator's cache.
        """
        try:
            graph = torch.cuda.CUDAGraph()
            memory_pool = self._graph.pool() if self._graph else None
            with torch.cuda.stream(self._stream):
                graph.capture_begin(memory_pool, capture_error_mode="relaxed")
                try:
                    self._static_outputs = function(*arguments)
                finally:
                    graph.capture_end()
        except Exception as error:
            self._stream = None
            first_error = error.__context__ or error  # `capture_end` also raises after a failed capture.
            message = " ".join(str(first_error).split())[:_MAX_MESSAGE_LENGTH]
            _logger.warning("Continuing without CUDA graphs: %s", message)
        else:
            self._graph = graph
            self._static_inputs = flatten_tensors(arguments)


def flatten_tensors(value: object) -> list[torch.Tensor]:
    """Return the tensors in nested tuples, lists and mappings, depth first."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, tuple | list):
        raise TypeError(f"a CUDA graph's arguments must be tensors, got {type(value).__name__}")
    return [tensor for element in value for tensor in flatten_tensors(element)]
