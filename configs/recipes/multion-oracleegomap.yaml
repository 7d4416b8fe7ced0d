# Privileged: the agent observes a ground-truth map of the cylinders in the cells that it has revealed.
extends: multion-nomap
agent: {map: oracle-ego}
