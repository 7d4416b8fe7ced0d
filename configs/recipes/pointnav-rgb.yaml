extends: pointnav
agent: {sensors: [rgb]}
