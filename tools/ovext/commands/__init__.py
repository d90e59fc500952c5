"""One module per subcommand: a docstring as its summary, ``add_arguments`` and ``run``.

``run`` returns the exit status, and is where ``mmdet_ovext`` is imported, which takes seconds.
"""
