extends: multion
steps: 5_000_000
agent: {map: none, feature_depth: nearest}  # Set here, so that `agent.map=projected` gets it too.
tasks: {goal_detection: null, teacher: {fade_steps: 4_000_000}}
