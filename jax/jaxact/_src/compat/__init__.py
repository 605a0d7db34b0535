"""What jaxact assumes of JAX and XLA beyond their public interfaces."""
