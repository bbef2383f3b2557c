"""Reads, shows, copies and salvages journals, wherever they are kept."""
