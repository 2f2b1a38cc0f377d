"""`auto`: folds, scores, and the race among the portfolio's recipes."""
