"""The jobs of ``tools/benchmark.py``, one module each. A name with a leading ``_`` is no job.

A job's module is imported by every side, under that side's interpreter, so it imports torch and
the like only inside its functions. It defines:

- ``ours(args, folder)``: builds what is needed, untimed, and returns the function to time. That
  takes no arguments and returns a dict of tensors, arrays or lists of numbers.
- ``PEERS``: a dict of such builders by name. The first is the default. A peer outside the
  repository is a script that defines one as ``peer``.
- ``check(ours, theirs)``: takes the two results, as dicts of arrays. Returns a few words on how
  well they agree, or raises ``AssertionError``.

and optionally:

- ``add_arguments(parser)``: adds its own options.
- ``prepare(args, folder)``: writes inputs and weights for all sides, once, in a process of its own.
- ``peer_share(args)``: the part of our work that a slow peer does. Its time is divided by that.
"""
