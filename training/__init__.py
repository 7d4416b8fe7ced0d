"""Recurrent PPO with auxiliary tasks."""
