"""Refusals, in the form that OpenAI's clients read."""

from typing import Any

from frostfire_app.server.responses import JsonResponse
from frostfire_engine import protocol

KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        kind = "server_error" if status >= 500 else KINDS.get(status, "invalid_request_error")
        self.status = status
        self.body: dict[str, Any] = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @classmethod
    def of(cls, outcome: protocol.Message) -> "ApiError":
        if isinstance(outcome, protocol.Failed):
            return cls(400 if outcome.bad_request else 500, outcome.text, outcome.bad_request or None)
        return cls(503, "Frostfire stopped this request to free the PC: ask again.")

    def response(self) -> JsonResponse:
        return JsonResponse(self.body, self.status, {"Retry-After": "1"} if self.status == 429 else None)
