"""Whose code an operation or a call comes from."""
