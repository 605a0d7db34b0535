"""The state of the checks while a program runs, and what is done about a fault."""
