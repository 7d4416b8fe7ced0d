# Fine-tunes the range estimator, which trains fastest on small frames, at the edition's camera resolution.
extends: pointnav-rgb-best
init: runs/pointnav-rgb-best
steps: 250_000
simulator: {image_size: 256}
ppo: {learning_rate: 1e-3}
tasks: {ranges: {stride: 1}, teacher: null}
