"""Default settings on many data sets, beside what users would otherwise do."""
