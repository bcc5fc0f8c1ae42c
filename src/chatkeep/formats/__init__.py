"""Pure reading and conversion of message formats."""
