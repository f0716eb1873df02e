"""Looking at the values of checkpoints: statistics and differences."""
