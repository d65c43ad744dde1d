"""The figures in docs/validation.md. Run `make benchmark` with nothing else running."""
