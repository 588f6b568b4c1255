"""Several engines as one, on Ray Serve. Only `--replicas` and `--ray` import it."""
