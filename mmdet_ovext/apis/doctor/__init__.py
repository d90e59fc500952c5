"""The work of ``ovext doctor``."""
