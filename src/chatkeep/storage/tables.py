"""Today's tables. `migrations` defines them."""

from typing import NamedTuple


class Table(NamedTuple):
    name: str
    key: tuple[str, ...]
    has_serial_key: bool = False
    is_part_of_session: bool = False  # It has `owner` and `session` columns, and is deleted with the session.
    only_with: str | None = None  # A column of `sessions` that is set whenever the session has rows here.


# In an order that satisfies the foreign keys. Deleting, copying and checking all walk this list.
TABLES = (
    Table("owners", ("id",), has_serial_key=True),
    Table("keys", ("id",)),
    Table("key_apps", ("key_id", "app")),
    Table("sessions", ("number",), has_serial_key=True),
    Table("messages", ("position",), is_part_of_session=True),
    Table("replies", ("session",), is_part_of_session=True, only_with="reply"),
    Table("reply_chunks", ("session", "through"), is_part_of_session=True, only_with="reply"),
    Table("metrics", ("id",), has_serial_key=True, is_part_of_session=True, only_with="latest_metric"),
    Table("diagrams", ("session",), is_part_of_session=True),
    Table("summaries", ("session",), is_part_of_session=True),
    Table("batch_parts", ("session", "batch", "part"), is_part_of_session=True, only_with="has_batches"),
    *(
        Table(name, key, is_part_of_session=True, only_with="has_checkpoints")
        for name, key in (
            ("pieces", ("position",)),
            ("checkpoints", ("session", "namespace", "id")),
            ("checkpoint_writes", ("session", "namespace", "checkpoint_id", "task_id")),
        )
    ),
    Table("files", ("number",), has_serial_key=True),
    Table("file_chunks", ("file", "part")),
    Table("file_uses", ("session", "message_id", "file"), is_part_of_session=True, only_with="has_files"),
    Table("search_segments", ("id",), has_serial_key=True),
    Table("search_keys", ("id",)),
    Table("search_pages", ("segment", "last_term")),
    Table("search_spans", ("session", "segment")),
    Table("purges", ("session",)),
    Table("retries", ("owner", "key_hash")),
)
