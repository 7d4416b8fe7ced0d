"""A CPU fake of CUDA graphs. A replay repeats the operations on the same memory, and runs no other Python."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from auxnav.agent.maps.distance_field import propagate_by_slicing, relax_by_slicing
from auxnav.agent.state import reset_state
from auxnav.simulator.cuda_graphs import CudaGraphRunner


def install_fake_cuda_graphs(monkeypatch):
    """Make `CudaGraphRunner` capture on the CPU. Return a list to which each replay appends its graph."""
    from auxnav.simulator import cuda as launcher

    replayed_graphs = []
    capturing_graphs = []
    launch_kernel = launcher.launch_kernel
    initialize_runner = CudaGraphRunner.__init__

    class FakeCudaGraph(TorchDispatchMode):
        def capture_begin(self, *_, **__):
            self.operations = []
            self.is_first_replay = True
            capturing_graphs.append(self.__enter__())

        def capture_end(self):
            capturing_graphs.pop().__exit__(None, None, None)

        def pool(self):
            return None

        def __torch_dispatch__(self, operator, _, arguments=(), options=None):
            assert operator is not torch.ops.aten.lift_fresh.default, "a GPU would copy this from the host"
            operation = partial(operator, *arguments, **(options or {}))
            outputs = operation()
            self.operations.append(partial(_replay_operation, operation, outputs))
            return outputs

        @torch.no_grad()
        def replay(self):
            if not self.is_first_replay:  # Unlike a real capture, this one executed the operations.
                for operation in self.operations:
                    operation()
            self.is_first_replay = False
            replayed_graphs.append(self)

    def launch_and_capture_kernel(*arguments):
        launch_kernel(*arguments)
        for graph in capturing_graphs:
            graph.operations.append(partial(launch_kernel, *arguments))

    def initialize_on_any_device(self, device, enabled):
        initialize_runner(self, device, enabled)
        self._stream = enabled

    monkeypatch.setattr(launcher, "launch_kernel", launch_and_capture_kernel)
    monkeypatch.setattr(CudaGraphRunner, "__init__", initialize_on_any_device)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeCudaGraph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr("auxnav.training.rollout.reset_state", _reset_state_as_on_gpu)
    monkeypatch.setattr("auxnav.local_eval.runners.policy.reset_state", _reset_state_as_on_gpu)
    monkeypatch.setattr("auxnav.agent.maps.distance_field._propagate_by_kernel", propagate_by_slicing)
    monkeypatch.setattr("auxnav.agent.maps.distance_field._relax_by_kernel", relax_by_slicing)
    return replayed_graphs


def _reset_state_as_on_gpu(state, episode_starts):
    """Select the branch of `reset_state` that does not read the mask's values."""
    reset_state(state, SimpleNamespace(is_cpu=False, reshape=episode_starts.reshape))


def _replay_operation(operation, captured_outputs):
    """Run `operation`, and copy its results into the memory of `captured_outputs`."""
    for captured, output in zip(tree_leaves(captured_outputs), tree_leaves(operation()), strict=True):
        if torch.is_tensor(captured) and captured.data_ptr() != output.data_ptr():
            captured.data.copy_(output)
