"""The rewrites of a program: the one that runs in its place, and those that explain a fault."""
