"""What every format of export has to say."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import ClassVar

from chatkeep.model.callers import Owner
from chatkeep.storage import Database


class Writer(ABC):
    """Writes one export. Markers in what it yields are replaced by their files afterwards."""

    media_type: ClassVar[str]
    file_name: ClassVar[str]

    def __init__(self, db: Database, owner: Owner) -> None:
        self.db = db
        self.owner = owner

    async def opening(self, is_whole_user: bool) -> AsyncIterator[bytes]:
        yield b""

    @abstractmethod
    def session(self, number: int) -> AsyncIterator[bytes]: ...

    def closing(self) -> bytes:
        return b""
