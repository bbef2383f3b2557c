"""What runs in the child process, around the app. It needs only the standard library
and `perdure`, whose internals it wraps so that no board pays heap for the check."""
