"""The OpenAPI document and its page, both made from the route table."""
