"""Work on a whole store, across its owners: upkeep, copying and checking."""
