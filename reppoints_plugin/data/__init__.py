"""Finding, reading, dividing and checking detection data, in any of its label formats."""
