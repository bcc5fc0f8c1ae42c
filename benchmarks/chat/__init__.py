"""What chat adds to the time to first token, and what open event streams cost."""
