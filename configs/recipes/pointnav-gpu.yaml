# The default agent, with batch sizes for a GPU. The settings have not been tuned on one.
extends: pointnav
steps: 100_000_000
simulator: {memory_gib: 16, swap_steps: 500_000}
ppo: {environments: 4096, minibatches: 16}
tasks: {teacher: {fade_steps: 10_000_000}}
validation: {every_steps: 20_000_000}
