"""The measurements behind docs/results.md and docs/performance.md."""
