# The arms of `pointnav-tasks` with RGB-D.
extends: pointnav-tasks
settings: {agent: {sensors: [rgb, depth]}}
