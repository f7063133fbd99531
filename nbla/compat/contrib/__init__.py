"""Older names that programs still import."""
