"""The server that calls go to, and the infrastructure that it can use."""

from __future__ import annotations

from collections.abc import Sequence

from aloft import _binary, _gateway, _unsupported, config, records
from aloft.requests import RequestId, as_list, submit


def api_info() -> records.APIHealthResponse:
    """Describes the server, and who the caller is there. With none, it describes this installation."""
    info = _gateway.call("server/info")
    user = {key: info["user"].get(key) for key in ("id", "name", "role", "workspace")}
    return records.APIHealthResponse(**{**info, "api_version": str(info["api_version"]), "user": records.User(**user)})


def get_server_url() -> str:
    """Returns the server's address. If the user is signed in to none, it starts their private one, which exits when it is idle."""
    return str(_gateway.call("server/url") or _gateway.call("server/start"))


def is_api_server_local() -> bool:
    return not _gateway.call("server/url")


def api_start(*, deploy: bool = False, host: str = "127.0.0.1", foreground: bool = False, **others: object) -> None:
    """Starts the user's private server, as any call would that needs it. With an argument, it is `aloft api start`: a team's server."""
    _unsupported.refuse_arguments("api_start", {name: value for name, value in others.items() if value})
    if deploy or foreground or host != "127.0.0.1":
        _binary.run("api", "start", f"--host={host}", f"--deploy={deploy}", f"--foreground={foreground}")
    else:
        _gateway.call("server/start")


def api_stop() -> None:
    """Stops the server on this machine. Clusters run on."""
    _binary.run("api", "stop")


def api_login(
    endpoint: str | None = None, relogin: bool = False, service_account_token: str | None = None, no_browser: bool = False
) -> None:
    """Signs in to a team's server, for this program and for later ones and commands."""
    flags = [f"--relogin={relogin}", f"--no-browser={no_browser}"]
    if endpoint:
        flags.append(f"--endpoint={endpoint}")
    if service_account_token:
        flags.append("--token=-")
    _binary.run("api", "login", *flags, stdin=service_account_token and service_account_token + "\n")


def api_logout() -> None:
    _binary.run("api", "logout")


def check(infra_list: Sequence[str] | None = None, verbose: bool = False, workspace: str | None = None) -> RequestId[dict[str, bool]]:
    """Tests the credentials of infrastructure, and maps each one's title to whether it works."""
    if verbose:
        _unsupported.refuse("the argument verbose of check", "`aloft check -v` prints the details")
    with config.local_active_workspace_ctx(workspace):
        return submit("infra/check", {"clouds": as_list(infra_list)})


def enabled_clouds(workspace: str | None = None, expand: bool = False) -> RequestId[list[str]]:
    """Lists the infrastructure that is set up and allowed, without testing it."""
    if expand:
        _unsupported.refuse("the argument expand of enabled_clouds")
    with config.local_active_workspace_ctx(workspace):
        return submit("infra/list")
