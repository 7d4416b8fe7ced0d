# The default agent on the official three-goal Matterport3D episodes. The scenes require a license.
extends: multion
data: {episodes: "data/datasets/multinav/3_ON/{split}/{split}.json.gz"}
simulator: {memory_gib: 12, swap_steps: 50_000}
steps: 20_000_000
aids: {max_steps: 1000}
tasks: {teacher: {fade_steps: 10_000_000}}
validation: {every_steps: 2_000_000}
