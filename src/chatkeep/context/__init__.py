"""What a model is sent: the part of a branch that fits a budget, made valid for its provider."""
