"""Import and export.

An import goes: `files` -> `file_reader` -> one of `sources` -> `entries` -> `parts` -> `importer`, which sends
batches to the store. Chatkeep's own format, `archive`, goes straight from lines to parts.
"""
