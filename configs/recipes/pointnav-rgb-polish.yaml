# Fine-tunes with a path length penalty, which shortens paths once the map is accurate.
extends: pointnav-rgb-finish
init: runs/pointnav-rgb-finish
steps: 400_000
reward: {walking: -0.25}
