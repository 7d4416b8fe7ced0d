"""Replays recorded observations to an agent, in the calling convention of the challenge that started it.

The score is the fraction of actions that equal the recorded ones.
"""

import glob
import importlib
import os

import numpy as np


class Agent:
    pass


class Challenge:
    def __init__(self, eval_remote=False):
        self._is_remote = eval_remote
        config_path = os.environ.get("CHALLENGE_CONFIG_FILE")
        self._hidden_keys = {"actions", "position"}
        self._year = 2021
        if config_path:
            open(config_path).close()
            self._year = 2019 if os.getcwd() == "/" else 2022
            if "pointnav202" in config_path:  # 2021 has the conventions of 2020.
                self._year = 2020
                self._hidden_keys |= {"gps", "compass"}
            if config_path.endswith(".rgb.yaml"):
                self._hidden_keys.add("depth")
        self._data_directory = "/habitat-challenge-data" if self._year <= 2020 else "data"

    def submit(self, agent):
        assert isinstance(agent, Agent)
        if self._is_remote:
            importlib.import_module("evaluation_pb2_grpc")
        matches = []
        for path in sorted(glob.glob(self._data_directory + "/recorded/*.npz")):
            episode = dict(np.load(path))
            for step, expected_letter in enumerate(str(episode["actions"])):
                observations = {key: episode[key][step] for key in episode.keys() - self._hidden_keys}
                matches.append(self._request_action_letter(agent, observations, step) == expected_letter)
        if self._is_remote:
            print("remote evaluation")
        print("spl:" if self._year <= 2020 else "SPL:", sum(matches) / len(matches))
        if self._year == 2020:
            print("softspl: 0.5")

    def _request_action_letter(self, agent, observations, step):
        if self._year == 2021:
            (action_id,) = agent.act([observations], np.array([[float(step > 0)]]))
            return "SFLR"[action_id]
        if step == 0:
            agent.reset()
        action = agent.act(observations)
        return "FLRS"[action] if self._year == 2019 else "SFLR"[action["action"]]
