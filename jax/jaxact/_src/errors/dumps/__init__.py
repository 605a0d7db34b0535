"""A failing call, saved to a folder."""
