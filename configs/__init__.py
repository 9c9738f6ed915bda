"""The shipped layers of settings."""
