"""What the trainer learns from, and what it makes of each file and column."""
