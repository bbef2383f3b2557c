"""The actor runtime. Its public names are imported from `perdure` itself."""
