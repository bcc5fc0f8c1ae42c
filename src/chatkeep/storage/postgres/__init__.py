from chatkeep.storage.postgres.engine import PostgresDatabase

__all__ = ["PostgresDatabase"]
