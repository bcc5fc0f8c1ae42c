"""The HTTP door. It translates requests into operations, and holds no SQL and no ownership logic."""
