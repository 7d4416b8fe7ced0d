extends: pointnav
agent: {sensors: []}
tasks: {quantised_depth: null, inverse_dynamics: null, path_length: null}
