# Privileged: the agent observes a ground-truth map of the floor and all cylinders, so it need not explore.
extends: multion-nomap
agent: {map: oracle}
reward: {coverage: 0, unseen_gain: 1}
tasks: {direction: null, distance: null, seen: null, teacher: null}
