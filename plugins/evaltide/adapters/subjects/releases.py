"""The releases of a pip package as the subject."""

import ssl
from functools import cached_property
from typing import Any, cast
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from evaltide.adapters import cache
from evaltide.adapters.home import Home
from evaltide.adapters.subjects.gitcommand import without_credentials
from evaltide.adapters.subjects.index import Index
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
        if not (found := _list_releases(self._package.name, self._spec.index_url)):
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


def _list_releases(name: str, own_index: str | None) -> dict[Version, bool]:
    import httpx2
    from unearth import PackageFinder
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import Fetcher, PyPIClient

    index = Index.of_this_machine()
    default = index.url or PackageFinder().sources[0]["url"]
    urls = [own_index] if own_index else [] if index.no_index else [*index.extra_urls, default]
    links = () if own_index else index.find_links
    plain = [urlsplit(without_credentials(url)).netloc for url in (*urls, *links) if url.startswith("http://")]
    releases: dict[Version, bool] = {}
    try:
        with PyPIClient(
            trusted_hosts=[*index.trusted_hosts, *plain],
            verify=ssl.create_default_context(cafile=index.cert),
            proxy=index.proxy,
            timeout=60,
            follow_redirects=True,
            event_hooks={"response": [_raise_unless_absent]},
        ) as session:
            session.auth = MultiDomainBasicAuth(index_urls=urls, prompting=False)
            finder = PackageFinder(cast(Fetcher, session), index_urls=urls, find_links=links, ignore_compatibility=True)
            for package in finder.find_all_packages(name, allow_yanked=True) if urls or links else ():
                version = Version(package.version or "0")
                releases[version] = releases.get(version, True) and package.link.is_yanked
    except (httpx2.HTTPError, OSError) as error:
        where = without_credentials(", ".join(urls))
        raise SurroundingsError(
            f"cannot list the releases of {name} at {where}: {without_credentials(str(error))}"
        ) from None
    except ValueError as error:
        raise UsageError(f"cannot list the releases of {name}: {without_credentials(str(error))}") from None
    return releases


def _raise_unless_absent(response: Any) -> None:
    """Otherwise an index that is down would pass for one without the package. A 401 is answered by the session."""
    if response.status_code >= 400 and response.status_code not in (401, 404):
        raise OSError(f"it answered {response.status_code}")
