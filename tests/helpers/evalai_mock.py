"""A loopback server that mocks EvalAI and the Engine API, with the routes and replies of their sources."""

import json
import re
from email import message_from_bytes
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "token-of-the-test"
AWS_SECRET = "secret-of-the-test"
IMAGE_ID = "a" * 64

_ROUTES = {
    "version": r"GET /version",
    "inspect": r"GET /v[\d.]+/images/.+/json",
    "tag": r"POST /v[\d.]+/images/.+/tag",
    "upload": r"POST /v[\d.]+/images/.+/push",
    "untag": r"DELETE /v[\d.]+/images/.+",
    "phase": r"GET /api/challenges/phase/[^/]+/",
    "redirect": r"GET /api/challenges/challenge/\d+",
    "challenge": r"GET /api/challenges/challenge/\d+/",
    "credentials": r"GET /api/challenges/phases/5/participant_team/aws/credentials/",
    "quota": r"GET /api/jobs/\d+/remaining_submissions/",
    "team": r"GET /api/challenges/\d+/participant_team/team_detail",
    "history": r"GET /api/jobs/challenge/\d+/challenge_phase/5/submission/",
    "submit": r"POST /api/jobs/challenge/\d+/challenge_phase/5/submission/",
}
_AUTHENTICATED_ROUTES = ("credentials", "quota", "team", "history", "submit")


class MockServer(ThreadingHTTPServer):
    """A test modifies the response attributes, and reads `requested_routes`, `tags` and `submissions`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.version = {"ApiVersion": "1.43", "MinAPIVersion": "1.12", "Components": [{"Name": "Engine"}]}
        self.image = {"Id": f"sha256:{IMAGE_ID}", "Size": 3 << 30, "VirtualSize": 3 << 30, "Config": {}}
        self.phase = {"id": 5, "challenge": 254, "is_active": True}
        self.challenge = {"title": "Habitat 2019", "is_active": True, "max_docker_image_size": 40 << 30}
        self.limits = {"remaining_submissions_today_count": 2, "remaining_submissions_count": 4}
        self.upload_events = [
            {"status": "Pushed", "id": "b0"},
            {"status": "TAG: digest: sha256:c size: 1"},
            {"aux": {"Tag": "TAG"}},
        ]
        self.team = {"approved": True}
        self.submission_status_pages = [["finished", "running"], ["failed", "queued"]]
        self.error_responses = {}  # (status, body) by route.
        self.requested_routes = []
        self.tags = set()
        self.submissions = []


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def dispatch_request(self):
        server = self.server
        url = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = {key: value for key, (value,) in parse_qs(url.query).items()}
        route = self.find_route(url.path)
        server.requested_routes.append(route or f"unknown {self.command} {self.path}")
        api_version = re.match(r"/v(1\.\d+)", url.path)
        if not route:
            self.send_json({}, HTTPStatus.NOT_FOUND)
        elif route in server.error_responses:
            status, body = server.error_responses[route]
            self.send_json(body, status)
        elif api_version and api_version[1] < server.version["MinAPIVersion"]:
            self.send_json({"message": f"client version {api_version[1]} is too old"}, HTTPStatus.BAD_REQUEST)
        elif route in _AUTHENTICATED_ROUTES and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.send_json({"detail": "Given token not valid for any token type"}, HTTPStatus.UNAUTHORIZED)
        else:
            getattr(self, f"handle_{route}")()

    do_GET = do_POST = do_DELETE = do_CONNECT = do_PUT = dispatch_request

    def find_route(self, path):
        # The tests make this server the proxy, so a request for another host arrives with an absolute URL.
        if not self.path.startswith("/"):
            return None
        request_line = f"{self.command} {path}"
        return next(
            (route for route, pattern in _ROUTES.items() if re.fullmatch(pattern, request_line)), None
        )

    def send_json(self, body, status=HTTPStatus.OK, **headers):
        content = json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

    def handle_version(self):
        self.send_json(self.server.version)

    def handle_inspect(self):
        self.send_json(self.server.image)

    def handle_tag(self):
        self.server.tags.add(self.query["repo"])
        self.send_json({}, HTTPStatus.CREATED)

    def handle_untag(self):
        self.server.tags.remove(unquote(urlsplit(self.path).path).partition("/images/")[2])
        self.send_json([])

    def handle_upload(self):
        tag = self.query["tag"]
        self.server.uploaded_tag = tag
        self.send_response(HTTPStatus.OK)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        chunks = [json.dumps(event).replace("TAG", tag) + "\n" for event in self.server.upload_events]
        self.wfile.write("".join(f"{len(chunk):x}\r\n{chunk}\r\n" for chunk in [*chunks, ""]).encode())

    def handle_phase(self):
        self.send_json(self.server.phase)

    def handle_redirect(self):
        self.send_json({}, HTTPStatus.MOVED_PERMANENTLY, Location=self.path + "/")

    def handle_challenge(self):
        self.send_json(self.server.challenge)

    def handle_credentials(self):
        user = {"Credentials": {"SecretAccessKey": AWS_SECRET}}
        self.send_json({"success": {"federated_user": user, "docker_repository_uri": "ecr.invalid/team-9"}})

    def handle_quota(self):
        self.send_json(
            {"participant_team": "Navigators", "phases": [{"id": 5, "limits": self.server.limits}]}
        )

    def handle_team(self):
        self.send_json(self.server.team)

    def handle_history(self):
        page_number = int(self.query.get("page", 1))
        pages = self.server.submission_status_pages
        next_url = (
            f"http://{self.server.address}/?page={page_number + 1}" if page_number < len(pages) else None
        )
        self.send_json(
            {"next": next_url, "results": [{"status": status} for status in pages[page_number - 1]]}
        )

    def handle_submit(self):
        form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + self.body)
        self.server.submissions.append(
            {
                field.get_param("name", header="Content-Disposition"): field.get_payload()
                for field in form.get_payload()
            }
        )
        self.send_json({"id": 4711}, HTTPStatus.CREATED)
