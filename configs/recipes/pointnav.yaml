steps: 3_800_000
agent: {sensors: [depth], map: trail}
reward: {facing: 0.15}
ppo:
  environments: 256
  minibatches: 16
  learning_rate: 2e-3
  gamma: 0.98
  gae_lambda: 0.9
  value_weight: 0.2
  bootstrap_timeouts: true
tasks:
  quantised_depth: {weight: 0.1}
  inverse_dynamics: {weight: 0.05, hidden_size: 64}
  path_length: {weight: 0.005, hidden_size: 64}
  teacher: {weight: 1.0, fade_steps: 600_000}
validation: {every_steps: 1_300_000, episodes: 400}
