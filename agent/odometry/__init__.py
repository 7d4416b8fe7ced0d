"""Visual odometry: estimates each action's motion from the frames before and after it."""
