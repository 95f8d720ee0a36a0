"""Finding, reading, splitting and checking detection data, in any of its label formats."""
