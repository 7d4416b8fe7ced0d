# Marza et al.'s maps without and with the spatial tasks, and auxnav's recipe, on two cores and generated houses.
recipe: multion-plain
settings:
  edition: multion-small
  agent: {stop_confidence: 0.5}  # After so few steps, the probability of FOUND may never exceed a higher threshold.
  aids: {max_steps: 120, brightness: 0}
  ppo: {environments: 64}
steps: [75_000, 150_000, 300_000]
episodes: 200
baseline: nomap+all  # the best of the published arms
arms:
  nomap: {}
  nomap+all: {tasks: {direction: 0.25, distance: 0.25, seen: 0.25}}
  projneuralmap: {agent: {map: projected}}
  projneuralmap+all: {agent: {map: projected}, tasks: {direction: 0.25, distance: 0.25, seen: 0.25}}
  ours: {recipe: multion-best, tasks: {teacher: {fade_steps: 240_000}}}
  ours-no-teacher: {recipe: multion-best, tasks: {teacher: null}}
