"""Passes the agent to the base image's evaluator, or serves it to auxnav over stdin and stdout."""

import argparse
import faulthandler
import importlib
import importlib.util
import os
import platform
import sys
from typing import Dict

import onnxruntime

from . import stdio_protocol
from .agents import AGENT_CLASSES, format_exception, log_message
from .onnx_policy import OnnxPolicy

_CHALLENGE_MODULE = "habitat.core.challenge"
_REMOTE_EDITIONS = ("pointnav-2020", "pointnav-2021")
# habitat-lab imports these only after a remote evaluation has started.
_REMOTE_CLIENT_MODULES = ("evalai_environment_habitat", "evaluation_pb2", "evaluation_pb2_grpc", "grpc")


def main(agent_directory: str) -> None:
    faulthandler.enable()  # Otherwise a crash in native code leaves an empty log.
    policy = OnnxPolicy(agent_directory)
    edition = policy.manifest["edition"]
    versions = f"Python {platform.python_version()}, onnxruntime {onnxruntime.__version__}"
    log_message(f"{edition} agent, {versions}, on {policy.device_description}")
    if os.environ.get(stdio_protocol.ENABLE_VARIABLE):
        stdio_protocol.serve_agent(AGENT_CLASSES[edition](policy), _build_handshake(policy, versions))
    else:
        _submit_to_challenge(policy, edition)


def _submit_to_challenge(policy: OnnxPolicy, edition: str) -> None:
    options = {}
    if edition in _REMOTE_EDITIONS:
        mode = _parse_evaluation_mode()
        log_message(f"the evaluation is {mode}")
        options["eval_remote"] = mode == "remote"
    habitat = importlib.import_module("habitat")
    agent = type("Agent", (AGENT_CLASSES[edition], habitat.Agent), {})(policy)
    challenge = importlib.import_module(_CHALLENGE_MODULE).Challenge(**options)
    # The 2019 base image has a mutable tag, so the conventions depend on the habitat-lab version in it.
    if edition == "pointnav-2019":
        if _has_constant_goal_sensor():
            raise SystemExit(
                "auxnav: this habitat-lab's `pointgoal` does not follow the agent, as 2019's did"
            )
        simulator = getattr(getattr(challenge, "_env", None), "sim", None)
        agent.is_stop_zero = getattr(simulator, "index_stop_action", None) == 0
        log_message(f"the id of STOP in this habitat-lab is {0 if agent.is_stop_zero else 3}")
    try:
        challenge.submit(agent)
    finally:
        agent.end_episodes()


def _parse_evaluation_mode() -> str:
    parser = argparse.ArgumentParser()
    parser.add_argument("--evaluation", required=True, choices=["local", "remote"])
    return str(parser.parse_args().evaluation)


def _check_remote_client() -> None:
    """Raise ImportError if a module is missing. None is imported, since that may start a connection."""
    for name in _REMOTE_CLIENT_MODULES:
        if importlib.util.find_spec(name) is None:
            raise ImportError(f"remote evaluation needs the module `{name}`")


def _has_constant_goal_sensor() -> bool:
    """Detect habitat-lab 0.1.3 or newer, where `pointgoal` is fixed. The evaluator must be imported first."""
    modules = (sys.modules.get(f"habitat.tasks.nav.{name}") for name in ("nav", "nav_task"))
    return any(hasattr(module, "IntegratedPointGoalGPSAndCompassSensor") for module in modules)


def _build_handshake(policy: OnnxPolicy, versions: str) -> Dict[str, object]:
    """Describe the agent and the base image, in the keys of `submission.schemas.Handshake`."""
    try:
        if policy.manifest["edition"] in _REMOTE_EDITIONS:
            _check_remote_client()
        _ = importlib.import_module(_CHALLENGE_MODULE).Challenge
        import_error = None
    except Exception as error:
        import_error = format_exception(error)
    return {
        "format": stdio_protocol.PROTOCOL_FORMAT,
        "manifest": policy.manifest,
        "keys": policy.observation_keys,
        "device": policy.device_description,
        "versions": versions,
        "evaluator_fault": import_error,
        "has_simulator": importlib.util.find_spec("habitat_sim") is not None,
        "constant_goal": _has_constant_goal_sensor(),
        "has_config": os.path.isfile(os.environ.get("CHALLENGE_CONFIG_FILE", "")),
    }
