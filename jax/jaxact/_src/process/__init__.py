"""Checks for a whole process: its settings, where findings go, and the processes that it starts."""
