"""The two verification tasks of RepPoints v2: box corners and foreground."""
