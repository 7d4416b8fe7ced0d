extends: multion
steps: 5_000_000
agent: {map: none}
tasks: {goal_detection: null, teacher: {fade_steps: 4_000_000}}
