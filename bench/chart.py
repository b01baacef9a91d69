"""Draws ratios as an SVG bar chart."""

from html import escape

WIDTH, LABEL_WIDTH, BAR_SPACE, ROW = 760, 250, 450, 20

Group = tuple[str, list[tuple[str, float]]]  # a title, and each workload's ratio


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def draw(groups: list[Group]) -> str:
    unit = BAR_SPACE / max([1.0] + [ratio for _, bars in groups for _, ratio in bars])
    peer_x = LABEL_WIDTH + unit
    parts = [text(12, 22, "Speed as a multiple of the peer's, which is the dashed line")]
    y = 30
    for title, bars in groups:
        y += ROW + 8
        parts.append(text(12, y, title, 'font-weight="bold"'))
        top = y + 5
        for label, ratio in bars:
            y += ROW
            colour = "#2b6cb0" if ratio >= 1 else "#a0aec0"
            parts += [
                text(LABEL_WIDTH - 8, y, label, 'text-anchor="end"'),
                f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{ratio * unit:.0f}" height="15" '
                f'fill="{colour}"/>',
                text(LABEL_WIDTH + max(ratio, 1) * unit + 6, y, f"{ratio:.2f}"),
            ]
        parts.append(
            f'<path d="M{peer_x:.0f} {top}V{y + 6}" stroke="#1a202c" stroke-dasharray="3 2"/>'
        )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 18}" '
            'font-family="sans-serif" font-size="13" fill="#1a202c">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
