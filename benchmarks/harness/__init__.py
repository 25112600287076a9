"""The statistical regression harness; see docs/benchmarks.md."""
