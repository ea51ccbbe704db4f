"""Keep our descriptors from a plugin's forked child, which may outlive this process."""

import os

kept_from_forks: set[int] = set()
"""Take a descriptor out of this before closing it."""


def _let_go() -> None:
    # They are replaced and not closed, because the child's objects still have their numbers.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in kept_from_forks:
        os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)
    kept_from_forks.clear()


os.register_at_fork(after_in_child=_let_go)
