"""The parts of the scenario `management-cluster`."""
