edition: multion-2021
steps: 70_000_000
agent: {sensors: [rgb, depth], network: simple-cnn, image_size: 256, hidden_size: 512, sample_actions: false}
reward: {success: 3}
ppo:
  environments: 16
  rollout_steps: 128
  epochs: 2
  minibatches: 4
  learning_rate: 2.5e-4
  decay_clip: true
  decay_steps: 614_000_000
  normalise_advantages: false
  max_gradient_norm: 0.2
tasks: {direction: 0.25, distance: 0.25, seen: 0.25}
validation: {every_steps: 2_000_000}
