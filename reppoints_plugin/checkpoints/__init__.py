"""Reading and writing checkpoints, and loading them into models."""
