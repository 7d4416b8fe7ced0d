# Marza et al.'s maps without and with all three tasks, on two cores and generated houses.
recipe: multion-nomap
steps: [1_000_000, 2_000_000, 3_500_000, 5_000_000]
episodes: 200
baseline: projneuralmap
arms:
  nomap: {recipe: multion-nomap, tasks: {direction: null, distance: null, seen: null}}
  nomap+all: {recipe: multion-nomap, tasks: {direction: 0.05, distance: 0.05, seen: 0.05}}
  projneuralmap: {recipe: multion-projneuralmap, tasks: {direction: null, distance: null, seen: null}}
  projneuralmap+all: {recipe: multion-projneuralmap, tasks: {direction: 0.05, distance: 0.05, seen: 0.05}}
  oracleegomap: {recipe: multion-oracleegomap, tasks: {direction: null, distance: null, seen: null}}
  oracleegomap+all: {recipe: multion-oracleegomap, tasks: {direction: 0.05, distance: 0.05, seen: 0.05}}
  oraclemap: {recipe: multion-oraclemap}
