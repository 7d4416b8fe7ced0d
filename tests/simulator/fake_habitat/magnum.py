"""A fake of the Magnum classes that the habitat worker uses. Valid on Python 3.9."""

import numpy as np


class Vector3(np.ndarray):
    def __new__(cls, *coordinates):
        return np.array(coordinates, np.float32).reshape(3).view(cls)

    @classmethod
    def y_axis(cls):
        return cls(0, 1, 0)

    def length(self):
        return float(np.linalg.norm(self))


class Quaternion:
    @staticmethod
    def rotation(angle_rad, axis):
        """Return the angle, which the fake simulator renders."""
        return angle_rad


Rad = float
