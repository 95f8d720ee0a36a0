"""Finding and loading configs, and fitting one to a run."""
