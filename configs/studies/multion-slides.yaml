# The comparison in Marza et al.'s 2021 slides, as published: it needs GPUs and the licensed scans.
recipe: multion-paper-nomap
settings:
  data: {episodes: "data/datasets/multinav/3_ON/{split}/{split}.json.gz"}
steps: [10_000_000, 30_000_000, 50_000_000, 70_000_000]
episodes: 1000
baseline: projneuralmap
arms:
  nomap: {recipe: multion-paper-nomap, tasks: {direction: null, distance: null, seen: null}}
  nomap+direction+distance: {recipe: multion-paper-nomap, tasks: {direction: 0.25, distance: 0.25, seen: null}}
  projneuralmap: {recipe: multion-paper-projneuralmap, tasks: {direction: null, distance: null, seen: null}}
  projneuralmap+direction: {recipe: multion-paper-projneuralmap, tasks: {direction: 0.25, distance: null, seen: null}}
  projneuralmap+direction+distance: {recipe: multion-paper-projneuralmap, tasks: {direction: 0.25, distance: 0.25, seen: null}}
  oracleegomap: {recipe: multion-paper-oracleegomap, tasks: {direction: null, distance: null, seen: null}}
  oraclemap: {recipe: multion-paper-oraclemap}
