"""Turns an app's folder into a board's files, and puts them there."""
