"""Import and export.

An import goes: `files` -> `records` -> one of `sources` -> `tree` -> `parts` -> `importer`, which sends batches to
the store. Chatkeep's own format, `archive`, goes straight from lines to parts.
"""
