"""Import against single appends, and the memory that a large import and export take."""
