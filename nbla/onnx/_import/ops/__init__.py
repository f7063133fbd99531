"""The converters, in a file for each family of ops. `registry` says what a converter is."""
