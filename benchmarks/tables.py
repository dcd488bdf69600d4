"""Markdown tables with columns of their own, for results that are not one time beside another."""


def header(*titles):
    """Begins a table. The empty line parts it from the one before."""
    print()
    line(*titles)
    print("|---" * len(titles) + "|")


def line(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
