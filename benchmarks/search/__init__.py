"""Search against a scan with LIKE, the rate of indexing, and the size of the index.

Ten users each hold the same messages. These are the texts of the public transcripts in ../shared/data, in
conversations drawn at random, or made-up prose if that folder is missing. Each also ends in a reference of its own,
so that the vocabulary grows as real text's does. Every user's messages are indexed, as upkeep would.

A search asks for the first page of 20 hits, with snippets. The scan counts the same user's stored messages that
contain the word. It has its best case: those rows lie together in one range of keys, and on PostgreSQL it minds case.
Both run from this process on a warm cache, taking turns, and the medians are compared. Every search's hits are checked
against a scan of the texts in Python.
"""
