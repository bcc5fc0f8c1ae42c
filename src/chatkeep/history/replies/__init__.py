"""Assistant messages that are stored while they are being written, and the events that follow them."""
