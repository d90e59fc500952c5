"""The work of ``ovext watch``: sources in, one start and one end for each visit out."""
