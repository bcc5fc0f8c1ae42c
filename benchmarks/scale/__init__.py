"""Chatkeep at size: every feature through every door, on a small store and a large one.

    scripts/bench scale            10,000 against 10,000,000 messages; it needs about 10 GB of disk
    scripts/bench scale --quick    10,000 against 200,000, on SQLite

Stores. Each user has 100 sessions of 10 real messages. The first user is written through the API and indexed, and the
others are copied from that one in SQL, without rows in the search index. One more user, who is indexed, has the same
sessions and a long one: 10 messages in the small store, and 100,000 in the large.

The parts:

  growth   wrk at 32 connections, as in `scripts/bench http`. Requests are spread over the whole store, or all go to the
           long session. On SQLite, that benchmark's floor then takes the same requests on both stores.
  doors    One caller's median time for each feature, as that last user.
  beside   The p99 of small requests on the large store, alone and beside long work that is repeated without a pause.
           They are reads of the newest 20 or appends, on one connection or on 32. The target is 5x the quiet figure.
"""
