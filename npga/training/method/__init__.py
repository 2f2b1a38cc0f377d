"""The paper: kernels, the GP loss and the objective. Its heads are in `training.guidance`."""
