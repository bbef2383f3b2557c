"""What `perdure cluster` is made of."""
