"""Configs, checkpoints and runs."""
