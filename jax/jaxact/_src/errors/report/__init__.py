"""What is known of a fault, and the text that tells it."""
