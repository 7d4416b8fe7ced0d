# DD-PPO's RGB agent (Wijmans et al. 2020), with the settings of one of its workers. It is sized for a GPU.
steps: 75_000_000
agent: {sensors: [rgb], network: resnet, image_size: 256, hidden_size: 512}
ppo:
  environments: 4
  rollout_steps: 128
  epochs: 2
  minibatches: 2
  learning_rate: 2.5e-4
  decay_steps: 1_000_000_000_000  # a constant learning rate
  normalise_advantages: false
  max_gradient_norm: 0.2
validation: {every_steps: 2_500_000}
