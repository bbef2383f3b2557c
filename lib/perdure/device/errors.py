"""The error for settings that cannot be used."""


class SettingsError(ValueError):
    """One line that names the file and the cause, and never a secret."""
