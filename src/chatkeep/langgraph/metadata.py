"""What of a run's config is kept with its checkpoints.

LangGraph's own savers copy every plain value of `configurable`, keys and passwords included. No list of
names can say what is secret, so only ids are kept, and what the program asks for by name.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_serializable_checkpoint_metadata

_SECRET_NAME = re.compile(
    r"api.?key|access.?key|private.?key|secret|passw|token$|authorization|credential|cookie", re.IGNORECASE
)
_LANGGRAPHS_OWN = ("source", "step", "parents", "counters_since_delta_snapshot")


def metadata_to_keep(config: RunnableConfig, metadata: Any, named: Collection[str], is_moved: bool) -> dict[str, Any]:
    configurable: Mapping[str, Any] = config.get("configurable", {})

    def is_kept(name: str) -> bool:
        if name in named or name in _LANGGRAPHS_OWN:
            return True
        # LangChain also copies `configurable` into the config's metadata, and other savers mix the two for good.
        may_be_setting = is_moved or (name in configurable and name not in metadata)
        return not _SECRET_NAME.search(name) and (not may_be_setting or name.endswith("_id"))

    everything = get_serializable_checkpoint_metadata(config, metadata)
    return {name: value for name, value in everything.items() if is_kept(name)}
