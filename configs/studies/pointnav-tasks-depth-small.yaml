# The arms of `pointnav-tasks-small` with depth.
extends: pointnav-tasks-small
settings: {agent: {sensors: [depth]}}
