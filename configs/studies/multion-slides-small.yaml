# The comparison in Marza et al.'s 2021 slides, on two cores and generated houses.
recipe: multion-nomap
steps: [1_000_000, 2_000_000, 3_500_000, 5_000_000]
episodes: 200
baseline: projneuralmap
arms:
  nomap: {recipe: multion-nomap, tasks: {direction: null, distance: null, seen: null}}
  nomap+direction+distance: {recipe: multion-nomap, tasks: {direction: 0.05, distance: 0.05, seen: null}}
  projneuralmap: {recipe: multion-projneuralmap, tasks: {direction: null, distance: null, seen: null}}
  projneuralmap+direction: {recipe: multion-projneuralmap, tasks: {direction: 0.05, distance: null, seen: null}}
  projneuralmap+direction+distance: {recipe: multion-projneuralmap, tasks: {direction: 0.05, distance: 0.05, seen: null}}
  oracleegomap: {recipe: multion-oracleegomap, tasks: {direction: null, distance: null, seen: null}}
  oraclemap: {recipe: multion-oraclemap}
