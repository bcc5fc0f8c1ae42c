"""The HTTP server. It translates requests into operations, and holds no SQL and no ownership logic."""
