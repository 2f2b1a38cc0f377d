"""One fit of one recipe: minibatches, optimisers and the loop."""
