"""Token authentication for `lcrc ui`, whose loopback port every user of the machine can connect to."""

import hmac
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

from tracking.mlflow_export.entities import compute_digest

_UNAUTHORIZED_MESSAGE = (
    "Open the link that `lcrc ui` printed. For a client, set MLFLOW_TRACKING_TOKEN to that link's token.\n"
)


class TokenMiddleware:
    """Accepts the token as a bearer token, as a cookie, or in a link, which sets the cookie."""

    def __init__(self, application: WSGIApplication, token: str) -> None:
        self._application, self._token = application, token
        # Browsers share cookies between ports, and several servers may run at once.
        self._cookie_name = f"lcrc-ui-{compute_digest(token, 8)}"

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False, shallow=True)
        bearer_token = request.authorization.token if request.authorization else None
        handler: WSGIApplication
        if request.path == "/" and self._is_valid(request.args.get("token")):
            # The redirect removes the token from the address bar. The browser keeps the fragment.
            handler = response = redirect("./")
            response.set_cookie(self._cookie_name, self._token, httponly=True, samesite="Lax")
        elif self._is_valid(bearer_token) or self._is_valid(request.cookies.get(self._cookie_name)):
            handler = self._application
        else:
            handler = Response(_UNAUTHORIZED_MESSAGE, 401, {"WWW-Authenticate": "Bearer"})
        return handler(environ, start_response)

    def _is_valid(self, candidate: str | None) -> bool:
        return hmac.compare_digest((candidate or "").encode(errors="replace"), self._token.encode())
