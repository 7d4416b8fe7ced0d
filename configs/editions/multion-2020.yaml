# The setting of Wani et al. (2020) for NoMap and the oracle agents: a taller agent and a shorter depth range.
extends: multion-2021
body: {height: 1.5}
camera: {min_depth: 0.5, max_depth: 5}
