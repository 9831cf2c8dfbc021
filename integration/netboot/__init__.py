"""The parts of the scenario `network-boot`."""
