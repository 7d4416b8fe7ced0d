# Each of Marza et al.'s tasks with ProjNeuralMap, as published: it needs GPUs and the licensed scans.
recipe: multion-paper-nomap
settings:
  data: {episodes: "data/datasets/multinav/3_ON/{split}/{split}.json.gz"}
steps: [10_000_000, 30_000_000, 50_000_000, 70_000_000]
episodes: 1000
arms:
  none: {recipe: multion-paper-projneuralmap, tasks: {direction: null, distance: null, seen: null}}
  seen: {recipe: multion-paper-projneuralmap, tasks: {direction: null, distance: null, seen: 0.25}}
  distance: {recipe: multion-paper-projneuralmap, tasks: {direction: null, distance: 0.25, seen: null}}
  direction: {recipe: multion-paper-projneuralmap, tasks: {direction: 0.25, distance: null, seen: null}}
  direction+distance: {recipe: multion-paper-projneuralmap, tasks: {direction: 0.25, distance: 0.25, seen: null}}
  direction+distance+seen: {recipe: multion-paper-projneuralmap, tasks: {direction: 0.25, distance: 0.25, seen: 0.25}}
