# The 2021 Habitat challenge: the rules of 2020, with the camera pitched down.
extends: pointnav-2020
camera: {pitch: -20}
