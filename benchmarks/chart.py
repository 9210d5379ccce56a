"""A bar chart as SVG. The first bar is the peer's."""

from html import escape

LABELS, WIDTH, ROW = 200, 440, 30


def bar_chart(bars, unit):
    longest, parts = max(bars.values()), []
    for row, (label, value) in enumerate(bars.items()):
        top, length = 10 + row * ROW, WIDTH * value / longest
        parts += [
            f'<text x="{LABELS - 10}" y="{top + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length:.0f}" height="20" fill="{"#2563eb" if row else "#9ca3af"}"/>',
            f'<text x="{LABELS + length + 8:.0f}" y="{top + 15}">{value:,.0f} {escape(unit)}</text>',
        ]
    size = f'width="{LABELS + WIDTH + 170}" height="{ROW * len(bars) + 10}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
