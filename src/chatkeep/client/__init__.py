"""The Python API: one interface, embedded or over HTTP. It is written once, as async; `blocking` bridges it."""
