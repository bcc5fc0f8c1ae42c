"""The web page. Only this module is loaded until someone visits it."""

PREFIX = "/web"


def serves(path: str) -> bool:
    return path in ("", "/", PREFIX) or path.startswith(PREFIX + "/")
