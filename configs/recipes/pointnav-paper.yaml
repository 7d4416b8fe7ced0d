# The RGB agent with all three tasks, as Desai & Lee (2021) trained it. It is sized for a GPU.
steps: 25_000_000
agent: {sensors: [rgb], network: simple-cnn, image_size: 256, hidden_size: 512}
reward: {success: 10}
ppo:
  environments: 8
  rollout_steps: 128
  epochs: 4
  minibatches: 4
  learning_rate: 2.5e-4
  clip: 0.1
  decay_clip: true
  decay_steps: 138_000_000
# The weights for the combination are unpublished. These are each task's own, divided by three.
tasks:
  quantised_depth: {weight: 0.333, channels: [256, 512, 1024]}
  inverse_dynamics: {weight: 0.067}
  path_length: {weight: 0.333}
