"""The rates as a bar chart in SVG."""

from html import escape

from benchmarks.http.operations import OPERATIONS
from benchmarks.http.ours import DATABASES, contender_name
from benchmarks.http.peers import PEERS

_LEFT, _LONGEST_BAR, _ROW, _GAP, _WIDTH = 230, 330, 16, 12, 800
_OURS = dict(zip(map(contender_name, DATABASES), ("#1f6feb", "#79b0ff"), strict=True))
_IN_MEMORY, _ON_DISK = "#c4c9d0", "#737b85"


def _bars(contenders):
    """Chatkeep's, and those of the best peer of each kind."""
    rates = {name: result.median("rate") for name, result in contenders.items() if not result.failure}
    bars = [(name, rates[name], colour) for name, colour in _OURS.items() if name in rates]
    for is_on_disk, colour, note in ((False, _IN_MEMORY, " (in memory)"), (True, _ON_DISK, "")):
        names = [peer.name for peer in PEERS.values() if peer.writes_to_disk == is_on_disk and peer.name in rates]
        if best := max(names, key=rates.get, default=None):
            bars.append((best + note, rates[best], colour))
    return bars


def draw(results):
    groups = {OPERATIONS[key].title: _bars(found) for key, found in results.items() if not key.endswith("-real")}
    scale = _LONGEST_BAR / max(rate for bars in groups.values() for _, rate, _ in bars)
    shapes, top = ['<text x="16" y="26" font-size="15" font-weight="bold">Requests a second</text>'], 44
    for title, bars in groups.items():
        shapes.append(f'<text x="16" y="{top + 11}" font-size="13">{escape(title)}</text>')
        for name, rate, colour in bars:
            length = round(rate * scale)
            shapes.append(f'<rect x="{_LEFT}" y="{top}" width="{length}" height="{_ROW - 3}" fill="{colour}"/>')
            shapes.append(f'<text x="{_LEFT + length + 6}" y="{top + 11}">{rate:,.0f} {escape(name)}</text>')
            top += _ROW
        top += _GAP
    size = f'width="{_WIDTH}" height="{top}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
