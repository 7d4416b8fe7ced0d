# Equal to `multion`: no variant of that recipe has scored higher.
extends: multion
