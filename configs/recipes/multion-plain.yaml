# The baseline of the study multion-small: no map, and none of the spatial tasks.
extends: multion-nomap
edition: multion-small
steps: 300_000
agent: {goal_gates: true, stop_confidence: 0.5}
reward: {wrong_stop: -0.3}
aids: {max_steps: 120, brightness: 0}
ppo: {environments: 64, epochs: 2}
tasks: {direction: null, distance: null, seen: null, teacher: {fade_steps: 240_000}}
