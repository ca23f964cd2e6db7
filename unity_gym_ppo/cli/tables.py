"""Printing a table."""

import sys
from collections.abc import Iterable, Mapping, Sequence


def cell(numbers: Mapping[str, float], key: str) -> str:
    return f"{numbers[key]:.4g}" if key in numbers else "-"


def print_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Numbers, and in the last column a user's text. No text is read as markup."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    numbers = (Column(Text(title), justify="right", no_wrap=True) for title in titles[:-1])
    table = Table(*numbers, Column(titles[-1], overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    # In a file or a pipe no line is wrapped, so that a search finds each name whole.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
