# The baseline of the study pointnav-small: RGB and PPO, with no auxiliary task and no teacher.
edition: pointnav-small
steps: 600_000
agent: {sensors: [rgb], map: trail, stop_confidence: 0.7}
reward: {facing: 0.1}
ppo: {environments: 64, learning_rate: 2e-3, gamma: 0.98, gae_lambda: 0.9, value_weight: 0.2}
