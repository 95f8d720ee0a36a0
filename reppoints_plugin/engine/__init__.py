"""Training: the runner, its loops and optimisers, and the folder of a run."""
