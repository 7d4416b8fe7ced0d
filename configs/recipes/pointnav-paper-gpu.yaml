# The network and tasks of `pointnav-paper`, with batch sizes for a GPU. The paper used 8 environments.
extends: pointnav-paper
simulator: {memory_gib: 16, swap_steps: 500_000}
ppo: {environments: 128, minibatches: 8}
validation: {every_steps: 1_000_000}
