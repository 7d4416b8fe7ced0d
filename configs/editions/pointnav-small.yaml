# A smaller task for studies on a CPU: coarser turns, a wider goal and a small camera. No challenge uses it.
extends: pointnav
body: {turn: 30}
camera: {width: 64, height: 64}
success_distance: 0.36
