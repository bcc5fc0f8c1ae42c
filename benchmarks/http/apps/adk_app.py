"""What `adk api_server` serves. That command has no way to turn its request log off."""

from pathlib import Path

from google.adk.cli.fast_api import get_fast_api_app

app = get_fast_api_app(agents_dir="agents", session_service_uri=f"sqlite:///{Path('sessions.db').resolve()}", web=False)
