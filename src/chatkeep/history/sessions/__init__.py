"""Sessions as wholes: their rows, labels, records, deletion, import and export."""
