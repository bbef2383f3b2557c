"""The actor runtime. Apps import its names from `perdure` itself."""
