"""Types, limits and errors. Imports nothing else of Chatkeep."""
