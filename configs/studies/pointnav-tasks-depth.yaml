# The arms of `pointnav-tasks` with depth.
extends: pointnav-tasks
settings: {agent: {sensors: [depth]}}
