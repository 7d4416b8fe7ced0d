"""Train and evaluate navigation agents. Heavy libraries are imported only when a function needs them."""

from auxnav.api.evaluation import evaluate, load_agent
from auxnav.api.scenes import load_scene
from auxnav.api.training import TrainingRun, train
from auxnav.common.errors import InputError
from auxnav.tasks.env_factory import make_env
from auxnav.tasks.registration import register_environments

__version__ = "0.1.0"

__all__ = ["InputError", "TrainingRun", "evaluate", "load_agent", "load_scene", "make_env", "train"]

register_environments()
