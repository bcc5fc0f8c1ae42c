"""The native API's routes, free of any transport. The server and the embedded client run the same handlers."""
