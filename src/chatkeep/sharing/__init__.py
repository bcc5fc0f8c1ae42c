"""Each user's share of a worker.

A request starts as short work. Once it is seen to be long, it needs one of a few lanes, and its time there counts
against its user. Outside a server there is no work to account for, and all of this does nothing.
"""

from chatkeep.sharing.quotas import Quota
from chatkeep.sharing.work import Work, current, in_thread, pause, run, step_aside, take_lane

__all__ = ["Quota", "Work", "current", "in_thread", "pause", "run", "step_aside", "take_lane"]
