from chatkeep.storage.sqlite.engine import SqliteDatabase

__all__ = ["SqliteDatabase"]
