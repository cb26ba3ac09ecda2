"""Run a method on a user's own scans, and save results that line up with the originals.

Lesson 08 and `lungkit run` share this package. It imports no widgets.
"""
