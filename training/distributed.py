"""Data-parallel training. Under torchrun each process is one rank; otherwise the world size is 1."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import NamedTuple

import numba
import torch
from torch import Tensor, distributed

from auxnav.common.errors import DependencyError
from auxnav.common.threads import set_thread_counts
from auxnav.training.device import select_training_device
from auxnav.training.heartbeat import PEER_FAILURE_HINT, HeartbeatMonitor

# Other ranks wait in a collective while one builds navmeshes or evaluates long episodes.
_COLLECTIVE_TIMEOUT = timedelta(hours=2)
_CONNECTION_HINT = "Set GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME to the interface between the machines."
# gloo raises a plain RuntimeError: "[SOURCE_FILE:LINE] CAUSE. ADVICE".
_GLOO_ERROR_PATTERN = re.compile(r"\[[^]]*gloo/transport/[^]]*\] (.+?)(?:\. |$)", re.MULTILINE)


class DistributedContext(NamedTuple):
    """Collective operations over all ranks. Every rank must call them in the same order."""

    rank: int = 0
    world_size: int = 1

    @staticmethod
    def get_current() -> DistributedContext:
        if distributed.is_available() and distributed.is_initialized():
            return DistributedContext(distributed.get_rank(), distributed.get_world_size())
        return DistributedContext()

    @property
    def is_main_rank(self) -> bool:
        """Whether this rank writes the run directory."""
        return self.rank == 0

    @property
    def rank_slice(self) -> slice:
        """This rank's elements of a sequence that is partitioned among the ranks."""
        return slice(self.rank, None, self.world_size)

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        if self.world_size == 1:
            return tensor
        total = tensor.clone()
        distributed.all_reduce(total)
        return total

    def all_reduce_mean(self, tensor: Tensor) -> Tensor:
        return self.all_reduce_sum(tensor) / self.world_size

    def all_gather_tensor(self, tensor: Tensor) -> Tensor:
        """Concatenate the ranks' tensors, which must have equal shapes, along axis 0."""
        if self.world_size == 1:
            return tensor
        rank_tensors = [torch.empty_like(tensor) for _ in range(self.world_size)]
        distributed.all_gather(rank_tensors, tensor.contiguous())
        return torch.cat(rank_tensors)

    def all_gather_object[T](self, value: T) -> list[T]:
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def wait_for_all_ranks(self) -> None:
        self.all_gather_object(None)

    def average_batch_norm_statistics(self, model: torch.nn.Module) -> None:
        """Average the running statistics, which differ by rank, so that all ranks have the same policy."""
        if self.world_size == 1:
            return
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
                for statistic in filter(torch.is_floating_point, layer.buffers()):
                    statistic.copy_(self.all_reduce_mean(statistic))

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Average in one all-reduce. A missing gradient counts as zero, since another rank may have one."""
        if self.world_size == 1:
            return
        gradients = []
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        flat_mean = self.all_reduce_mean(torch.cat([gradient.flatten() for gradient in gradients]))
        means = flat_mean.split([gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))


@contextmanager
def init_distributed(device_setting: str) -> Iterator[torch.device]:
    """Initialize the process group if torchrun started several processes, and yield this rank's device."""
    device = select_training_device(device_setting, int(os.environ.get("LOCAL_RANK", 0)))
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if world_size == 1:
        yield device
        return
    thread_count = max(numba.get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    set_thread_counts(thread_count, thread_count)
    rank = int(os.environ["RANK"])
    backend = "nccl" if device.type == "cuda" else "gloo"
    with closing(HeartbeatMonitor(rank, world_size)):
        with _translate_network_errors(rank, "cannot connect to the other ranks", _CONNECTION_HINT):
            distributed.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
        with _translate_network_errors(rank, "communication with another rank failed", PEER_FAILURE_HINT):
            yield device
    distributed.destroy_process_group()  # Skipped after an exception: it could wait for a blocked rank.


@contextmanager
def _translate_network_errors(rank: int, reason: str, hint: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        gloo_match = _GLOO_ERROR_PATTERN.search(str(error))
        if not gloo_match and not isinstance(error, distributed.DistError):
            raise
        cause = gloo_match[1] if gloo_match else str(error).partition("\n")[0]
        raise DependencyError(f"rank {rank}", f"{reason} ({cause})", hint) from error
