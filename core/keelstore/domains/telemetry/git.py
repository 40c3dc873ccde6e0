"""The working directory's git details, and the web addresses that they stand for."""

import re
import subprocess

_COMMIT_PATHS = {"github.com": "commit", "gitlab.com": "-/commit", "bitbucket.org": "commits"}
#: Leaves out the login, which may hold a token, and an SSH port, which is not the web's.
_REMOTE = re.compile(
    r"https?://(?:[^/]*@)?(?P<web>[^/]+)/(?P<path>.+)"
    r"|(?:ssh://(?:[^/]*@)?(?P<ssh>[^/:]+)(?::\d+)?/|[^/@:]+@(?P<short>[^/:]+):/?)(?P<rest>.+)"
)


def repo_url(remote: str | None) -> str | None:
    if not (match := _REMOTE.fullmatch((remote or "").strip())):
        return None
    scheme = "http" if match[0].startswith("http:") else "https"
    host = match["web"] or match["ssh"] or match["short"]
    path = (match["path"] or match["rest"]).rstrip("/").removesuffix(".git")
    return f"{scheme}://{host.lower()}/{path}"


def commit_url(remote: str | None, commit_hash: str | None) -> str | None:
    url = repo_url(remote)
    if url and commit_hash and (path := _COMMIT_PATHS.get(url.split("/")[2])):
        return f"{url}/{path}/{commit_hash}"
    return None


def detect() -> dict[str, str | None]:
    """The fields of a run that describe the working directory's repository, if it is in one."""
    return {
        "git_repo": repo_url(_ask("config", "--local", "--get", "remote.origin.url")),
        "git_branch": _ask("branch", "--show-current"),
    }


def _ask(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace").strip() or None
