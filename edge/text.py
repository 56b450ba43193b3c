"""Keep users' text from acting on a terminal or a spreadsheet."""


def printable(text: str) -> str:
    """Escape control characters, which would otherwise act on a terminal or end a row."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert(text: str) -> str:
    """Stop a spreadsheet from reading text as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
