# `pointnav-best` with RGB only. The `ranges` task trains the range estimator that feeds the planner.
extends: pointnav-best
steps: 2_000_000
agent: {sensors: [rgb]}
# At the agent's image size, mipmap blur grows with distance, and the range estimator would overfit to it.
simulator: {image_size: 128}
# With a path length penalty, an agent whose map is uncertain turns in place until the step limit.
reward: {facing: 0.1, walking: 0, step: -0.01}
# Short rollouts make the range estimator's minibatches less correlated.
ppo: {rollout_steps: 16, minibatches: 4, entropy_weight: 0.01}
tasks:
  ranges: 1.0
validation: {every_steps: 2_000_000, episodes: 300}
