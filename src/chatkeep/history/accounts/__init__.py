"""Owners, their keys and sign-ins, and erasing them."""
