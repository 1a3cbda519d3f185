"""fedchain."""
