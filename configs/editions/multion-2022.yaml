# The cylinder track of the 2022 MultiON challenge: five cylinders, among distractors.
extends: multion-2021
success_distance: 1.0
goals: 5
distractors: 3
