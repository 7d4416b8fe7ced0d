"""Runs torchrun in network namespaces that a veth pair connects to each other and to nothing else."""

import multiprocessing
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.helpers.paths import REPOSITORY_ROOT

ADDRESSES = ("10.0.0.1", "10.0.0.2")

_INTERFACE = "veth0"
# Nodes and ranks are forked from a process that has imported these, which saves seconds for each.
_PRELOADED_MODULES = ["auxnav.cli.main", "auxnav.training.train", "torch._dynamo", "torch.distributed.run"]


def _run_ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


@contextmanager
def create_namespaces():
    """Yield the names of two namespaces, or skip the test if they cannot be created."""
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    names = [f"auxnav-test-{os.getpid()}-{index}" for index in range(2)]
    with ExitStack() as stack:
        try:
            for name in names:
                _run_ip(f"netns add {name}")
                stack.callback(_run_ip, f"netns delete {name}")
            _run_ip(f"link add {_INTERFACE} netns {names[0]} type veth peer {_INTERFACE} netns {names[1]}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot create network namespaces: {error.stderr.decode().strip()}")
        for name, address in zip(names, ADDRESSES, strict=True):
            _run_ip(f"-netns {name} address add {address}/24 dev {_INTERFACE}")
            _run_ip(f"-netns {name} link set {_INTERFACE} up")
            _run_ip(f"-netns {name} link set lo up")
        yield names


@contextmanager
def start_nodes(namespaces, arguments):
    """Yield a torchrun process per namespace, each with one rank. Node N writes its output to nodeN.log."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED_MODULES)
    with ExitStack() as stack:
        nodes = []
        for node_index, namespace in enumerate(namespaces):
            node = context.Process(target=_run_node, args=(namespace, node_index, arguments))
            node.start()
            stack.callback(kill_node, node)
            nodes.append(node)
        yield nodes


def kill_node(node):
    """Send SIGKILL to torchrun and all its descendants."""
    if node.is_alive():
        launcher = psutil.Process(node.pid)
        for process in [launcher, *launcher.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    node.join()


def _run_node(namespace, node_index, arguments):
    from torch.distributed.run import main

    with open(f"/run/netns/{namespace}") as namespace_file, open(f"node{node_index}.log", "w") as log_file:
        os.setns(namespace_file, os.CLONE_NEWNET)
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    os.environ["GLOO_SOCKET_IFNAME"] = _INTERFACE
    options = ["--nnodes=2", f"--node-rank={node_index}", f"--master-addr={ADDRESSES[0]}"]
    main(
        [
            *options,
            "--start-method=fork",
            "--run-path",
            str(REPOSITORY_ROOT / "auxnav/__main__.py"),
            *arguments,
        ]
    )
