"""The work of ``ovext search-sinks``."""

from .search import format_search, search_sinks
