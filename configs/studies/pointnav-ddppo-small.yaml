# Desai & Lee's tasks against DD-PPO's deeper network, on two cores and generated houses.
recipe: pointnav
settings: {agent: {sensors: [rgb]}, tasks: {}}
steps: [500_000, 1_000_000, 2_000_000, 3_000_000]
episodes: 400
arms:
  ddppo: {agent: {network: resnet-18}, ppo: {learning_rate: 2.5e-4, max_gradient_norm: 0.2}}
  none: {}
  all-three:
    tasks:
      quantised_depth: 0.333
      inverse_dynamics: {weight: 0.067, hidden_size: 64}
      path_length: {weight: 0.007, hidden_size: 64}
