"""What `ogx run` serves. OGX logs every request, whatever level its settings give."""

import logging

from ogx.core.server.server import create_app as create_app

logging.disable(logging.INFO)
