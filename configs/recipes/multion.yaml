edition: multion-2021
steps: 2_000_000
agent: {sensors: [rgb, depth], map: geometric, stop_confidence: 0.8}
reward: {success: 3, facing: 0.1, wrong_stop: -1, coverage: 0.05, unseen_gain: 0}
aids: {max_steps: 500, forgiving: true, brightness: 0.3}
ppo: {learning_rate: 2e-3, gamma: 0.98, gae_lambda: 0.9, value_weight: 0.2}
tasks:
  direction: 0.05
  distance: 0.05
  seen: 0.05
  goal_detection: 0.1
  teacher: {weight: 1.0, fade_steps: 1_200_000}
validation: {every_steps: 1_000_000, episodes: 100}
