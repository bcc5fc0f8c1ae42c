"""A session's tree of entries: writing it and reading it."""
