"""Files: their bytes, the messages that use them, and uploads."""
