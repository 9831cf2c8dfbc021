"""The parts of the scenario `kubernetes-clients`."""
