# The most sample-efficient depth agent among the measured recipes.
steps: 3_000_000
agent: {sensors: [depth], map: planner, stop_confidence: 0.7}
reward: {facing: 0.05, walking: -0.5, step: -0.003}
ppo: {learning_rate: 2e-3, gamma: 0.98, gae_lambda: 0.9, value_weight: 0.2, entropy_weight: 0.005}
tasks:
  teacher: {weight: 1.0, fade_steps: 300_000}
validation: {every_steps: 1_500_000, episodes: 500}
