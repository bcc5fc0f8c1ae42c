"""What happens live: calling a model for a turn, and following a session."""
