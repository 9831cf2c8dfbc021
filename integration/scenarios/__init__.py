"""One module per scenario, each with a docstring and `def run(context: Context) -> None`."""
