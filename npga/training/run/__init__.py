"""What all the fits of a run share: the data, the device, the ranks and the checkpoints."""
