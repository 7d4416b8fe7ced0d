# The default MultiON agent, with batch sizes for a GPU. The settings have not been tuned on one.
extends: multion
steps: 50_000_000
simulator: {memory_gib: 16, swap_steps: 1_000_000}
ppo: {environments: 2048, minibatches: 16}
tasks: {teacher: {fade_steps: 15_000_000}}
validation: {every_steps: 12_500_000}
