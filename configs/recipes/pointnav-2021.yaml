# The noisy challenge. The policy trains with the true pose, and is evaluated with visual odometry.
extends: pointnav-best
edition: pointnav-2021
steps: 2_000_000
ppo: {bootstrap_timeouts: true}
validation: {every_steps: 2_000_000, episodes: 100}
