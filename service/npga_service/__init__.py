"""The service, in three layers: `process` runs `protocols`, which are the two ends of `engine`.

All three stand on the settings, logs and metrics beside this file.
"""
