# A smaller task for studies on a CPU. No challenge uses it.
extends: multion-2021
body: {sliding: true}
camera: {width: 64, height: 64}
cylinder_radius: 0.4  # A cylinder then covers as many pixel columns as in the 256-pixel camera.
longest_leg: 6
max_steps: 500
