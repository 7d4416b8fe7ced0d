# Each of Marza et al.'s tasks with ProjNeuralMap, on two cores and generated houses.
recipe: multion-nomap
steps: [1_000_000, 2_000_000, 3_500_000, 5_000_000]
episodes: 200
arms:
  none: {recipe: multion-projneuralmap, tasks: {direction: null, distance: null, seen: null}}
  seen: {recipe: multion-projneuralmap, tasks: {direction: null, distance: null, seen: 0.05}}
  distance: {recipe: multion-projneuralmap, tasks: {direction: null, distance: 0.05, seen: null}}
  direction: {recipe: multion-projneuralmap, tasks: {direction: 0.05, distance: null, seen: null}}
  direction+distance: {recipe: multion-projneuralmap, tasks: {direction: 0.05, distance: 0.05, seen: null}}
  direction+distance+seen: {recipe: multion-projneuralmap, tasks: {direction: 0.05, distance: 0.05, seen: 0.05}}
