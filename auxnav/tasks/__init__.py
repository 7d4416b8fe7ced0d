"""The navigation tasks: their episodes, rules, rewards and metrics, and the batched environment."""
