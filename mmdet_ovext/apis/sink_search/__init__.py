"""The work of ``ovext search-sinks``."""

from .search import search_sinks
