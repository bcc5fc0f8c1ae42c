"""The three published history APIs, one module each. They show the current branch, with no extra fields."""
