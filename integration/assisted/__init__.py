"""The steps of the scenario `assisted`."""
