"""Published vision models: their weights, their features and their graphs."""
