"""A sample, its labels and their ranks, their store, and which of them a build uses."""
