"""Git's own HTTP server, in front of a folder of repositories and behind a password."""

import base64
import os
import subprocess
from urllib.parse import urlsplit


class GitHost:
    """Pass `answer` to `serving`. `passwords` lists every one that it was offered."""

    def __init__(self, root, password=None):
        self.root, self.password, self.passwords = root, password, []

    def answer(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        offered = base64.b64decode(request.headers.get("Authorization", " ").split(" ")[1]).decode().partition(":")[2]
        self.passwords += [offered] if offered else []
        if self.password and offered != self.password:
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        url = urlsplit(request.path)
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], env=environment, input=body, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200").split()[0]), headers, content
