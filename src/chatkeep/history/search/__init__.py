"""Search.

A *document* is a message, or a session's title, which takes the position before the first message. A *segment*
indexes up to a few thousand of one owner's documents. What no segment has yet is the *backlog*, which the sessions'
rows describe. Segments only propose documents: the matcher confirms each against the stored text.
"""
