"""The steps of the scenario `recorded-machines`."""
