"""One look at a cluster, for the tables: as much as this user may list."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from urllib3.exceptions import HTTPError

from gpucollect._io.http import innermost
from gpucollect._kube.api.client import ApiError, Client
from gpucollect._kube.api.listing import CORE, DRA, GONE, NOT_FOUND, Object, pages
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node, Pod, ResourceClaim, ResourceSlice
from gpucollect._kube.scheduler.dra import uses_claims
from gpucollect._text import describe

_FORBIDDEN = 403
_TOO_MANY_REQUESTS = 429
_ATTEMPTS = 4
_LONGEST_PAUSE_SECONDS = 10
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Forbidden(RuntimeError):
    pass


@dataclass
class Inventory:
    client: Client
    is_wanted: Callable[[Pod], bool]
    """Other pods are dropped as each page arrives."""
    progress: Callable[[str, int, bool], None]
    """Called with the resource, the count so far and whether that is all, for a long list."""

    def contents(self, namespaces: Sequence[str], *, try_all: bool) -> Contents:
        """With `namespaces`, the others are listed only if `try_all`, and may be forbidden."""
        self.client.sign_in()
        contents = Contents()
        scopes = [""] if try_all or not namespaces else list(namespaces)
        try:
            pods = self._pods(scopes)
        except Forbidden as refusal:
            if not namespaces:
                raise RuntimeError(f"{refusal}; give -n for a namespace of your own") from None
            if scopes != [""]:
                raise
            pods = self._pods(scopes := list(namespaces))
            contents.warnings.append("you may not list every pod, so what is free is unknown")
        contents.pods = {pod.full_name: pod for pod in pods}
        contents.has_all_namespaces = scopes == [""]
        try:
            contents.nodes = {n.metadata.name: n for n in self._list("nodes", Node, CORE)}
        except Forbidden:
            if try_all:
                contents.warnings.append("you may not list nodes, so what they offer is unknown")
        self._add_dra(contents, scopes)
        return contents

    def _pods(self, scopes: Sequence[str]) -> list[Pod]:
        lists = (self._list("pods", Pod, CORE, one, _UNFINISHED, self.is_wanted) for one in scopes)
        return [pod for pods in lists for pod in pods]

    def _add_dra(self, contents: Contents, scopes: Sequence[str]) -> None:
        try:
            for scope in scopes:
                claims = self._list("resourceclaims", ResourceClaim, DRA, scope)
                contents.claims |= {claim.full_name: claim for claim in claims}
            offers = self._list("resourceslices", ResourceSlice, DRA)
            contents.slices = {offer.metadata.name: offer for offer in offers}
        except Forbidden as refusal:
            if any(map(uses_claims, contents.pods.values())):
                contents.warnings.append(f"DRA devices may be missing: {refusal}")

    def _list(
        self,
        resource: str,
        kind: type[Object],
        versions: Sequence[str],
        namespace: str = "",
        selectors: Mapping[str, str] | None = None,
        keep: Callable[[Object], bool] | None = None,
    ) -> list[Object]:
        scope = f"/namespaces/{quote(namespace, '')}" if namespace else ""
        paths = [f"{version}{scope}/{resource}" for version in versions]
        failure = f"cannot list {resource} at {self.client.server}"
        attempts = _ATTEMPTS
        while True:
            try:
                kept, count = list[Object](), 0
                for number, page in enumerate(pages(self.client, paths, kind, selectors or {})):
                    kept += filter(keep, page.items)
                    count += len(page.items)
                    if number or not page.is_last:
                        self.progress(resource, count, page.is_last)
                return kept
            except ApiError as error:
                attempts -= 1
                if error.code == NOT_FOUND and versions is DRA:
                    return []
                if error.code not in (GONE, _TOO_MANY_REQUESTS) or not attempts:
                    refusal = Forbidden if error.code == _FORBIDDEN else RuntimeError
                    raise refusal(f"{failure}: {error}") from None
                time.sleep(min(error.retry_after, _LONGEST_PAUSE_SECONDS))
            except (HTTPError, OSError, ValueError) as error:
                raise RuntimeError(f"{failure}: {describe(innermost(error))}") from None
