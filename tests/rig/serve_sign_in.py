"""Puts sign-in in front of librdkafka's mock cluster and of Prometheus, which check none.

    serve_sign_in.py FOLDER [--kafka HOST:PORT] [--prometheus URL]

It writes two sets of secrets, in FOLDER/1 and FOLDER/2, and prints its ports as JSON. It accepts
only the set that the link FOLDER/accepted points to, and ends the sessions of any other set.
"""

import argparse
import base64
import configparser
import hashlib
import hmac
import ipaddress
import json
import secrets
import socket
import socketserver
import ssl
import struct
import sys
import threading
import time
import urllib.request
from collections.abc import Generator
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

USER = "scaler"
REGION = "us-east-1"
TOKEN_SECONDS = 5
TOKEN_KEY = secrets.token_bytes(32)
SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
UNSUPPORTED_SASL_MECHANISM, SASL_AUTHENTICATION_FAILED = 33, 58
# Each Kafka listener offers these SASL mechanisms.
LISTENERS = {
    "tls": [],
    "mtls": [],
    "sasl": ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
    "iam": ["OAUTHBEARER"],
}

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--kafka")
parser.add_argument("--prometheus")
ARGUMENTS = parser.parse_args()

# An exchange yields each challenge and is sent each response. It returns its last message, and the
# time at which the session expires, if it does.
Exchange = Generator[bytes, bytes, tuple[bytes, float | None]]


class Refused(Exception):
    pass


def accepted() -> Path:
    return (ARGUMENTS.folder / "accepted").resolve()


def write_secrets(folder: Path) -> None:
    """Every secret but the keys in PEM has `hunter` in it, so that a test can look for leaks."""
    folder.mkdir()
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "client")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}-{folder.name}") for name in keys}
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    for name, key in keys.items():
        certificate = (
            x509.CertificateBuilder(names["ca"], names[name], key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(name == "ca", None), critical=True)
            .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
        form = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.key").write_bytes(key.private_bytes(pem, *form))
    (folder / "password").write_text(f"hunter-password-{folder.name}\n")
    (folder / "client-secret").write_text(f"hunter-client-{folder.name}\n")
    (folder / "aws").write_text(
        f"[default]\naws_access_key_id = TEST\naws_secret_access_key = hunter-key-{folder.name}\n"
        f"aws_session_token = hunter+session/{folder.name}==\n"
    )


def secret(folder: Path, name: str) -> str:
    return (folder / name).read_text().strip()


@cache
def tls(folder: Path, is_mutual: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    if is_mutual:
        context.load_verify_locations(folder / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def jwt_signature(signed: str) -> str:
    return encode(hmac.digest(TOKEN_KEY, signed.encode(), "sha256"))


def parameters_of(url: str) -> dict[str, str]:
    """A `+` is not taken for a space, so that only the spelling that SigV4 prescribes passes."""
    pairs = (pair.partition("=") for pair in urlsplit(url).query.split("&"))
    return {unquote(name): unquote(value) for name, _, value in pairs}


def check_sigv4(request: AWSRequest, service: str, given: dict[str, str]) -> float:
    """Has botocore sign the request again, and returns the time at which it was signed."""
    profiles = configparser.ConfigParser()
    profiles.read(accepted() / "aws")
    key, private, token = profiles["default"].values()
    signer = SigV4Auth(Credentials(key, private, token), service, REGION)
    request.context["timestamp"] = given["Date"]
    canonical = signer.canonical_request(request)
    signature = signer.signature(signer.string_to_sign(request, canonical), request)
    wanted = (signature, signer.scope(request), token)
    if (given["Signature"], given["Credential"], given.get("Security-Token")) != wanted:
        raise Refused(
            "The request signature we calculated does not match the signature you provided.\n\n"
            f"The Canonical String for this request should have been\n'{canonical}'"
        )
    return datetime.strptime(given["Date"], "%Y%m%dT%H%M%S%z").timestamp()


def plain(message: bytes) -> Exchange:
    """RFC 4616."""
    yield from ()
    if message.decode().split("\0")[1:] != [USER, secret(accepted(), "password")]:
        raise Refused("Authentication failed: Invalid username or password")
    return b"", None


def scram(mechanism: str, first: bytes) -> Exchange:
    """RFC 5802."""
    digest, salt = "sha" + mechanism[-3:], secrets.token_bytes(16)
    bare = first.decode().split(",", 2)[2]
    user, nonce = (field[2:] for field in bare.split(",")[:2])
    nonce += secrets.token_hex(8)
    challenge = f"r={nonce},s={base64.b64encode(salt).decode()},i=4096"
    final, proof = (yield challenge.encode()).decode().rsplit(",p=", 1)
    salted = hashlib.pbkdf2_hmac(digest, secret(accepted(), "password").encode(), salt, 4096)
    stored = hashlib.new(digest, hmac.digest(salted, b"Client Key", digest)).digest()
    transcript = f"{bare},{challenge},{final}".encode()
    mask = hmac.digest(stored, transcript, digest)
    client_key = bytes(a ^ b for a, b in zip(base64.b64decode(proof), mask, strict=True))
    is_proved = hashlib.new(digest, client_key).digest() == stored
    if not is_proved or user != USER or final != f"c=biws,r={nonce}":
        raise Refused(
            "Authentication failed during authentication due to invalid credentials with SASL "
            f"mechanism {mechanism}"
        )
    verifier = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
    return b"v=" + base64.b64encode(verifier), None


def bearer_token(message: bytes) -> str:
    return message.decode().split("\x01")[1].removeprefix("auth=Bearer ")


def oauthbearer(message: bytes) -> Exchange:
    """RFC 7628, in which the client acknowledges an error before the server fails."""
    signed, _, signature = bearer_token(message).rpartition(".")
    if signature == jwt_signature(signed):
        claims = json.loads(decode(signed.split(".")[1]))
        is_ours = (claims["scope"], claims["iss"]) == ("kafka", accepted().name)
        if is_ours and claims["exp"] > time.time():
            return b"", claims["exp"]
    error = '{"status":"invalid_token"}'
    yield error.encode()
    raise Refused(error)


def msk_iam(message: bytes) -> Exchange:
    """Checks the token that aws-msk-iam-sasl-signer-python makes: a presigned URL, encoded."""
    yield from ()
    token = bearer_token(message)
    url = decode(token).decode()
    address, signed = url.partition("?")[0], parameters_of(url)
    given = {name.removeprefix("X-Amz-"): value for name, value in signed.items()}
    form = (token, address, given["Action"], given["SignedHeaders"], given["Expires"])
    host = f"https://kafka.{REGION}.amazonaws.com/"
    if form != (encode(url.encode()), host, "kafka-cluster:Connect", "host", "900"):
        raise Refused("Invalid authentication payload")
    del signed["X-Amz-Signature"], signed["User-Agent"]
    return b"", check_sigv4(AWSRequest("GET", address, params=signed), "kafka-cluster", given) + 900


def string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def read_frame(peer: socket.socket) -> bytes:
    def read(length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := peer.recv(length - len(data))):
                raise ConnectionError
            data += more
        return data

    length = int.from_bytes(read(4))
    if length > 1 << 20:
        raise ConnectionError
    return read(length)


def write_frame(peer: socket.socket, frame: bytes) -> None:
    peer.sendall(len(frame).to_bytes(4) + frame)


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, name: str) -> None:
        super().__init__(("127.0.0.1", 0), KafkaSession)
        self.name = name


class KafkaSession(socketserver.BaseRequestHandler):
    """Like a broker, it answers a connection's requests one at a time."""

    server: Listener

    def handle(self) -> None:
        self.secrets = accepted()
        self.is_signed_in = not LISTENERS[self.server.name]
        self.expiry: float | None = None
        self.mechanism: str | None = None
        self.exchange: Exchange | None = None
        host, port = ARGUMENTS.kafka.split(":")
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        context = tls(self.secrets, self.server.name == "mtls")
        client = context.wrap_socket(self.request, server_side=True, do_handshake_on_connect=False)
        with client, socket.create_connection((host, int(port))) as mock:
            try:
                client.do_handshake()
                while self.answer(client, mock):
                    pass
            except ssl.SSLError:
                # Closing at once would reset the connection before the client has read the alert.
                time.sleep(1)
            except ConnectionError:
                pass

    def answer(self, client: socket.socket, mock: socket.socket) -> bool:
        request = read_frame(client)
        api, version, correlation, name_length = struct.unpack_from(">hh4sh", request)
        body = request[10 + max(name_length, 0) :]
        if self.secrets != accepted():
            return False
        if api == SASL_HANDSHAKE:
            write_frame(client, correlation + self.handshake(body[2:].decode()))
            return self.mechanism is not None
        if api == SASL_AUTHENTICATE:
            error, message, data = 0, "", b""
            try:
                data = self.authenticate(body[4:])
            except Refused as refusal:
                error, message = SASL_AUTHENTICATION_FAILED, str(refusal)
            lifetime = max(int((self.expiry - time.time()) * 1000), 1) if self.expiry else 0
            response = error.to_bytes(2) + string(message) + len(data).to_bytes(4) + data
            write_frame(client, correlation + response + lifetime.to_bytes(8))
            return not error
        has_expired = self.expiry is not None and self.expiry < time.time()
        if api != API_VERSIONS and (has_expired or not self.is_signed_in):
            return False
        write_frame(mock, request)
        response = read_frame(mock)
        # The mock refuses the newer versions of this request, and lists no SASL requests.
        if api == API_VERSIONS and version < 3:
            count = int.from_bytes(response[6:10]) + 2
            added = struct.pack(">6h", SASL_HANDSHAKE, 1, 1, SASL_AUTHENTICATE, 1, 1)
            response = response[:6] + count.to_bytes(4) + added + response[10:]
        # The mock advertises its own address. A client that went there would fail, as it has no TLS.
        theirs, ours = (
            host.encode() + port.to_bytes(4)
            for host, port in (mock.getpeername(), self.server.server_address)
        )
        write_frame(client, response.replace(theirs, ours))
        return True

    def handshake(self, mechanism: str) -> bytes:
        offered = LISTENERS[self.server.name]
        self.mechanism, self.exchange = mechanism if mechanism in offered else None, None
        error = 0 if self.mechanism else UNSUPPORTED_SASL_MECHANISM
        return struct.pack(">hi", error, len(offered)) + b"".join(map(string, offered))

    def authenticate(self, message: bytes) -> bytes:
        try:
            if self.exchange:
                return self.exchange.send(message)
            match self.mechanism:
                case None:
                    raise Refused("Unexpected request before the SASL handshake")
                case "PLAIN":
                    self.exchange = plain(message)
                case "OAUTHBEARER":
                    self.exchange = (msk_iam if self.server.name == "iam" else oauthbearer)(message)
                case mechanism:
                    self.exchange = scram(mechanism, message)
            return next(self.exchange)
        except StopIteration as end:
            data, self.expiry = end.value
            self.is_signed_in = True
            return data


class JsonHandler(BaseHTTPRequestHandler):
    def reply(self, status: int, body: object, error_type: str | None = None) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if error_type:
            self.send_header("x-amzn-ErrorType", error_type)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: object) -> None:
        pass


class TokenEndpoint(JsonHandler):
    """The client credentials grant of RFC 6749, over TLS."""

    def setup(self) -> None:
        self.request = tls(accepted(), False).wrap_socket(self.request, server_side=True)
        super().setup()

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        pair = f"{USER}:{secret(accepted(), 'client-secret')}".encode()
        if self.headers["Authorization"] != f"Basic {base64.b64encode(pair).decode()}":
            return self.reply(401, {"error": "invalid_client"})
        if form.get("grant_type") != "client_credentials":
            return self.reply(400, {"error": "unsupported_grant_type"})
        expiry = time.time() + TOKEN_SECONDS
        claims = {"iss": accepted().name, "sub": USER, "scope": form.get("scope"), "exp": expiry}
        signed = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
        token = f"{signed}.{jwt_signature(signed)}"
        self.reply(200, {"access_token": token, "token_type": "Bearer", "expires_in": TOKEN_SECONDS})


class ManagedPrometheus(JsonHandler):
    """Passes on the signed queries of the workspace `ws-1`."""

    def do_GET(self) -> None:
        scheme, _, fields = self.headers.get("Authorization", "").partition(" ")
        if scheme != "AWS4-HMAC-SHA256":
            message = {"message": "Missing Authentication Token"}
            return self.reply(403, message, "MissingAuthenticationTokenException")
        given = dict(field.strip().split("=", 1) for field in fields.split(","))
        given |= {name: self.headers[f"X-Amz-{name}"] for name in ("Date", "Security-Token")}
        headers = {name: self.headers[name] for name in given["SignedHeaders"].split(";")}
        url = f"http://{self.headers['Host']}{urlsplit(self.path).path}"
        request = AWSRequest("GET", url, headers, params=parameters_of(self.path))
        try:
            check_sigv4(request, "aps", given)
        except Refused as refusal:
            return self.reply(403, {"message": str(refusal)}, "InvalidSignatureException")
        query = ARGUMENTS.prometheus + self.path.partition("/workspaces/ws-1")[2]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(query) as answer:
            self.reply(200, json.load(answer))


class HttpServer(ThreadingHTTPServer):
    def handle_error(self, request: socket.socket, address: tuple[str, int]) -> None:
        # A client that does not trust the certificate hangs up, which some tests intend.
        if not isinstance(sys.exception(), ssl.SSLError | ConnectionError):
            super().handle_error(request, address)


def main() -> None:
    for name in ("1", "2"):
        write_secrets(ARGUMENTS.folder / name)
    servers: dict[str, socketserver.TCPServer] = {name: Listener(name) for name in LISTENERS}
    for name, handler in (("token", TokenEndpoint), ("aps", ManagedPrometheus)):
        servers[name] = HttpServer(("127.0.0.1", 0), handler)
    for server in servers.values():
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print(json.dumps({name: it.server_address[1] for name, it in servers.items()}), flush=True)
    # The input ends when the test does, however it ends.
    sys.stdin.read()


if __name__ == "__main__":
    main()
