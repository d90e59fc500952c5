"""The ``ovext`` command. It lives outside ``mmdet_ovext``, which takes seconds to import."""
