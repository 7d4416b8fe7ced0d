# The default agent on the official Gibson episodes. The scenes require a license.
extends: pointnav
data: {episodes: "data/datasets/pointnav/gibson/v1/{split}/{split}.json.gz"}
simulator: {memory_gib: 8}
steps: 25_000_000
tasks: {teacher: {fade_steps: 4_000_000}}
validation: {every_steps: 2_500_000}
