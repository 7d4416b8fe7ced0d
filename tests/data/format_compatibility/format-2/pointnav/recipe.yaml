edition: pointnav
data:
  episodes: null
  scenes: data/scene_datasets
  allow_seen_scenes: false
simulator:
  backend: builtin
  lighting: scene
  memory_gib: 4.0
  workers: null
  image_size: null
  swap_steps: 25000
steps: 64
seed: 0
init: null
device: auto
compile: auto
precision: auto
agent:
  sensors:
  - depth
  network: small
  map: trail
  image_size: 36
  hidden_size: 8
  goal_gates: false
  sample_actions: true
  stop_confidence: 0.0
reward:
  success: 2.5
  step: -0.01
  walking: 0.0
  wrong_stop: 0.0
  facing: 0.15
  coverage: 0.0
  unseen_gain: 1.0
aids:
  max_steps: null
  forgiving: false
  brightness: 0.0
ppo:
  environments: 4
  rollout_steps: 8
  epochs: 1
  minibatches: 2
  learning_rate: 0.002
  adam_epsilon: 1.0e-05
  decay_steps: null
  clip: 0.2
  decay_clip: false
  gamma: 0.98
  gae_lambda: 0.9
  normalise_advantages: true
  value_weight: 0.2
  entropy_weight: 0.01
  max_gradient_norm: 0.5
tasks:
  inverse_dynamics:
    weight: 0.05
    fade_steps: null
    file: null
    hidden_size: 8
  path_length:
    weight: 0.005
    fade_steps: null
    file: null
    hidden_size: 8
  teacher:
    weight: 1.0
    fade_steps: 600000
    file: null
validation:
  every_steps: 1300000
  episodes: 1
