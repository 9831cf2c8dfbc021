"""The steps of the scenario `disk-image`."""
