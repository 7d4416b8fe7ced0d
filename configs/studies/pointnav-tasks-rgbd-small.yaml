# The arms of `pointnav-tasks-small` with RGB-D.
extends: pointnav-tasks-small
settings: {agent: {sensors: [rgb, depth]}}
