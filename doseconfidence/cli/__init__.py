"""The `doseconfidence` command."""
