"""Distributing, updating and grading the lessons, and checking an installation."""
