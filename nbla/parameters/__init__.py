"""Named parameters: their registry, their initial values, and their way to and from files."""
