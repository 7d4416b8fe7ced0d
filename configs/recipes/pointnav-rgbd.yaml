extends: pointnav
agent: {sensors: [rgb, depth]}
