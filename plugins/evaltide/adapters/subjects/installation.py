"""Makes a revision ready to run: checked out, built and installed, each once."""

import zipfile
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from evaltide.adapters.home import Home
from evaltide.adapters.runtimes.base import Image, Input, Runtime, Say
from evaltide.adapters.subjects.base import Installation, Shelf
from evaltide.adapters.subjects.build import Built, build
from evaltide.adapters.subjects.checkout import checkout
from evaltide.adapters.subjects.gitcommand import Git
from evaltide.adapters.subjects.mirror import Mirror
from evaltide.adapters.subjects.packages import Own, install_packages, versions_in
from evaltide.adapters.subjects.releases import package_of
from evaltide.adapters.subjects.requirements import Requirements
from evaltide.adapters.subjects.workshop import Workshop
from evaltide.core.errors import BuildError, UnavailableError
from evaltide.core.revisions import short
from evaltide.core.specs import SubjectSpec

SUBJECT = "subject"


def install(
    spec: SubjectSpec,
    revision: str,
    *,
    requirements: Path | None,
    runtime: Runtime,
    image: Image,
    home: Home,
    shelf: Shelf,
    say: Say,
    token: str | None = None,
    api_url: str | None = None,
    trusted: bool = True,
) -> Installation:
    """`spec` is already that of the task's device. Unless `trusted`, none of the subject's code runs outside `runtime`.

    Raises BuildError when the revision is at fault, UsageError for bad requirements, SurroundingsError when a retry
    may help, and UnavailableError for what a fork or an offline worker may not fetch.
    """
    workshop = Workshop(runtime, image, home, shelf, say, trusted)
    wanted = Requirements.read(requirements)
    if spec.git:
        return _commit(spec, Mirror(spec.git, home, Git(token, api_url), shelf), revision, wanted, workshop)
    package = package_of(spec)
    name, extras = canonicalize_name(package.name), f"[{','.join(sorted(package.extras))}]" if package.extras else ""
    line = f"{name}{extras}=={revision}"
    own = Own(f"{name} {spec.index_url}", f"{package.name} {revision}", line, {name: line}, spec.index_url)
    site = install_packages(own, wanted, workshop)
    return Installation((site,), site.name, (site.name,), (f"{site.name}/bin",), site.path, versions_in(site.path))


def _commit(spec: SubjectSpec, mirror: Mirror, revision: str, wanted: Requirements, workshop: Workshop) -> Installation:
    built = build(spec, mirror, revision, workshop) if spec.build else None
    wheels = _wheels(built, revision, trusted=workshop.trusted) if built else {}
    if built and not wheels:
        tree = Input(SUBJECT, built.tree, built.key)
    else:
        tree = Input(SUBJECT, checkout(mirror, revision, trusted=workshop.trusted), revision)
    importable = () if wheels else (SUBJECT,)
    if not (wheels or wanted.wanted):
        return Installation((tree,), SUBJECT, importable, checkout=tree.path)
    own = Own(mirror.name, f"the build of {short(revision)}", built.key if built else "", wheels, spec.index_url)
    site = install_packages(own, wanted, workshop)
    return Installation(
        (tree, site), SUBJECT, (*importable, site.name), (f"{site.name}/bin",), tree.path, versions_in(site.path)
    )


def _wheels(built: Built, revision: str, *, trusted: bool) -> dict[str, str]:
    wheels: dict[str, str] = {}
    for wheel in built.wheels:
        try:
            name = parse_wheel_filename(wheel.name)[0]
            needs = _needs(wheel)
        except (InvalidWheelFilename, zipfile.BadZipFile) as error:
            raise BuildError(
                f"the build of {short(revision)} left {wheel.name}, which is no wheel", str(error)
            ) from None
        if name in wheels:
            raise BuildError(f"the build of {short(revision)} left more than one wheel of {name}")
        if not trusted and (urls := [line for line in needs if "@" in line]):
            raise UnavailableError(f"a fork's revision may use only packages from the index, not {urls[0]}")
        wheels[name] = f"{name} @ {wheel.as_uri()}"
    return wheels


def _needs(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        headers = [
            BytesHeaderParser().parsebytes(archive.read(name))
            for name in archive.namelist()
            if name.endswith(".dist-info/METADATA")
        ]
    return [str(line) for fields in headers for line in fields.get_all("Requires-Dist", [])]
