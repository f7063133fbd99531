"""What any program needs: the logger, settings files, optional libraries and scoped settings."""
