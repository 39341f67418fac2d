"""From YAML and `--set` to checked settings and trials."""
