"""The releases of a pip package as the subject."""

import ssl
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus
from typing import cast
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from evaltide.adapters import cache
from evaltide.adapters.home import Home
from evaltide.adapters.index import Index, without_credentials
from evaltide.core.errors import SurroundingsError, UsageError
from evaltide.core.revisions import Commit
from evaltide.core.specs import SubjectSpec

_KIND = "releases"
_SHOWN = 6


def package_of(spec: SubjectSpec) -> Requirement:
    """The package with any extras, and any range of versions to which it is held."""
    try:
        package = Requirement(spec.pip or "")
    except InvalidRequirement:
        package = None
    if package is None or package.url or package.marker:
        raise UsageError(f"subject.pip in evaltide.yaml must be a package's name, not {spec.pip!r}")
    return package


class PipSubject:
    def __init__(self, spec: SubjectSpec, home: Home) -> None:
        self._spec = spec
        self._package = package_of(spec)
        self._home = home

    def branch(self) -> str:
        return "releases"

    def resolve(self, ref: str | None) -> str:
        if ref is None or ref in ("latest", "HEAD"):
            if not self._line:
                raise UsageError(f"{self._package} has only yanked releases and pre-releases; name one with --ref")
            return self._remember(self._line[-1])
        wanted = self._version(ref)
        if wanted and (known := cache.existing(self._home, _KIND, self._key(wanted))):
            return (known / "version").read_text()
        for version in sorted(self._yanked):
            if wanted in (version, Version(version.public)):
                return self._remember(version)
        newest = ", ".join(map(str, self._line[-_SHOWN:]))
        raise UsageError(
            f"{self._package.name} has no release {ref!r}" + (f"; the newest are {newest}" if newest else "")
        )

    def between(self, good: str, bad: str) -> list[Commit] | None:
        first, last = self._version(good), self._version(bad)
        if not (first and last and first <= last):
            return None
        if first == last:
            return []
        return [*(Commit(str(version)) for version in self._line if first < version < last), Commit(bad)]

    def merge_base(self, revision: str, other: str) -> str | None:
        first, second = self._version(revision), self._version(other)
        return (revision if first <= second else other) if first and second else None

    def changed_paths(self, base: str, revision: str) -> list[str] | None:
        return None

    def warnings(self) -> list[str]:
        return []

    @cached_property
    def _yanked(self) -> dict[Version, bool]:
        """Every release, and whether it is yanked."""
        index = Index.of_this_machine()
        if own := self._spec.index_url:
            index = replace(index, url=own, extra_urls=(), find_links=(), no_index=False)
        if not (found := list_releases(self._package.name, index)):
            where = without_credentials(self._spec.index_url or "the package index")
            raise UsageError(f"{where} has no package {self._package.name!r}; correct subject.pip in evaltide.yaml")
        return found

    @property
    def _line(self) -> list[Version]:
        usable = (version for version, yanked in self._yanked.items() if not (yanked or version.is_prerelease))
        return sorted(version for version in usable if version in self._package.specifier)

    def _version(self, ref: str) -> Version | None:
        """A version, or its tag."""
        before, _, after = self._spec.tag.partition("{version}")
        for text in (ref, ref.removeprefix(before).removesuffix(after)):
            try:
                return Version(text)
            except InvalidVersion:
                continue
        return None

    def _key(self, version: Version) -> str:
        return cache.key_of(self._package.name, self._spec.index_url, str(version))

    def _remember(self, version: Version) -> str:
        """So that naming it again needs no network."""
        cache.entry(self._home, _KIND, self._key(version), lambda new: (new / "version").write_text(str(version)))
        return str(version)


def list_releases(name: str, index: Index) -> dict[Version, bool]:
    """Each with whether it is yanked. Raises SurroundingsError if an index is down or refuses."""
    import httpx2
    from unearth import PackageFinder
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import Fetcher, PyPIClient

    default = index.url or PackageFinder().sources[0]["url"]
    urls, links = [] if index.no_index else [*index.extra_urls, default], index.find_links
    plain = [urlsplit(without_credentials(url)).netloc for url in (*urls, *links) if url.startswith("http://")]
    releases: dict[Version, bool] = {}
    statuses: dict[str, int] = {}  # the last answer from each URL, since a 401 may be followed by a login
    try:
        with PyPIClient(
            trusted_hosts=[*index.trusted_hosts, *plain],
            verify=ssl.create_default_context(cafile=index.cert),
            proxy=index.proxy,
            timeout=60,
            follow_redirects=True,
            event_hooks={"response": [lambda response: statuses.update({str(response.url): response.status_code})]},
        ) as session:
            session.auth = MultiDomainBasicAuth(index_urls=urls, prompting=False)
            finder = PackageFinder(cast(Fetcher, session), index_urls=urls, find_links=links, ignore_compatibility=True)
            for package in finder.find_all_packages(name, allow_yanked=True) if urls or links else ():
                version = Version(package.version or "0")
                releases[version] = releases.get(version, True) and package.link.is_yanked
        _raise_if_refused(statuses)
    except (httpx2.HTTPError, OSError) as error:
        where = without_credentials(", ".join(urls))
        raise SurroundingsError(
            f"cannot list the releases of {name} at {where}: {without_credentials(str(error))}"
        ) from None
    except ValueError as error:
        raise UsageError(f"cannot list the releases of {name}: {without_credentials(str(error))}") from None
    return releases


def _raise_if_refused(statuses: dict[str, int]) -> None:
    """Otherwise an index that is down would pass for one without the package."""
    for status in statuses.values():
        if status >= HTTPStatus.BAD_REQUEST and status != HTTPStatus.NOT_FOUND:
            raise OSError(f"it answered {status}")
