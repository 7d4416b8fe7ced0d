"""The code that runs inside worker processes.

Habitat's interpreter runs this directory as a script, so it must stay valid on Python 3.9 with NumPy 1.x, and
may import only the standard library, NumPy, habitat-sim and (relatively) its own modules.
"""
