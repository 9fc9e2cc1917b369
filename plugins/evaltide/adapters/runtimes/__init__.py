"""Where commands run: in containers, or as processes of this machine."""

from typing import TYPE_CHECKING

from evaltide.core.errors import SurroundingsError, UsageError

if TYPE_CHECKING:
    from evaltide.adapters.home import Home
    from evaltide.adapters.runtimes.base import Runtime, Say


def open_runtime(choice: str, home: "Home", say: "Say") -> "Runtime":
    """`docker`, `process`, or `auto`: Docker if an engine answers, else processes."""
    if choice not in ("auto", "docker", "process"):
        raise UsageError(f"the runtime is auto, docker or process, not {choice!r}")
    if choice != "process":
        from evaltide.adapters.runtimes.docker.runtime import DockerRuntime

        try:
            return DockerRuntime.connect(home)
        except SurroundingsError as error:
            if choice == "docker":
                raise SurroundingsError(f"{error}. Start Docker, or use --runtime process") from error
            say(f"Using the process runtime, without a container's isolation: {error}.")

    from evaltide.adapters.runtimes.process.runtime import ProcessRuntime

    return ProcessRuntime(home)
