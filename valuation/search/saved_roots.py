"""The reduced roots that a later round of search can start from."""

from typing import NamedTuple

import attrs

from valuation.search.workspace import Root, Workspace

_MAX_ROOT_COUNT = 4


class SavedRoot(NamedTuple):
    """A root that has every solution below `limit`, none of which is below `bound`."""

    root: Root
    bound: float
    limit: float


@attrs.define
class SavedRoots:
    """A few roots. Only the caller's cutoff has pruned the first, so it is always valid."""

    _roots: list[SavedRoot] = attrs.Factory(list)

    def add_root(self, workspace: Workspace, bound: float, limit: float) -> None:
        """Keep the root of `workspace`, unless one that is valid for `limit` is as tight."""
        best = self.find_root(limit)
        if best is None or best.bound < bound < limit:
            self._roots.append(SavedRoot(workspace.save_root(), bound, limit))
        if len(self._roots) > _MAX_ROOT_COUNT:
            del self._roots[1]

    def get_first(self) -> SavedRoot:
        return self._roots[0]

    def find_root(self, limit: float) -> SavedRoot | None:
        """Return the root with the highest bound that has every solution below `limit`."""
        valid = (saved for saved in self._roots if saved.limit >= limit)
        return max(valid, key=lambda saved: saved.bound, default=None)

    def remove_exhausted(self, limit: float) -> None:
        """Free the roots that have no solution at or above `limit`."""
        self._roots[1:] = [saved for saved in self._roots[1:] if saved.limit > limit]
