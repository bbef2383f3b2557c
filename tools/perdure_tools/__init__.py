"""The laptop side of Perdure: the `perdure` command and the virtual board."""
