"""An idempotent HTTP handler: it adds each order to its customer's balance exactly once.

retake may send a message again. Its Retake-Id is the same each time, and is stored in the same
transaction as the charge, so either both last or neither does.
"""

import argparse
import json
import logging
import sqlite3
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MAX_AMOUNT = 10**9
SCHEMA = """
    CREATE TABLE IF NOT EXISTS handled (id TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS balances (customer TEXT PRIMARY KEY, total INTEGER NOT NULL);
"""

log = logging.getLogger("handler")


class Accounts:
    def __init__(self, path: str) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(SCHEMA)

    def charge(self, message_id: str, customer: str, amount: int) -> int | None:
        """Gives the new balance, or None if this message has been handled before."""
        with self._lock, self._db as db:
            if not db.execute("INSERT OR IGNORE INTO handled VALUES (?)", [message_id]).rowcount:
                return None
            [(total,)] = db.execute(
                "INSERT INTO balances VALUES (?, ?) ON CONFLICT (customer)"
                " DO UPDATE SET total = total + excluded.total RETURNING total",
                [customer, amount],
            )
            return int(total)


class Server(ThreadingHTTPServer):
    # retake opens up to `concurrency` connections at once.
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], accounts: Accounts) -> None:
        super().__init__(address, Handler)
        self.accounts = accounts


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"  # keeps connections open
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        message_id, customer = self.headers.get("Retake-Id"), self.headers.get("Retake-Key")
        amount = amount_of(body)
        if message_id is None or customer is None or amount is None:
            # Another try cannot help: the standard policy dead-letters a 400 at once.
            self.answer(HTTPStatus.BAD_REQUEST, "an order needs a key and an amount")
            return
        try:
            total = self.server.accounts.charge(message_id, unquote(customer), amount)
        except sqlite3.OperationalError as error:
            # A 503 is retried with backoff, while the customer's later orders wait.
            self.answer(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            return
        if total is None:
            log.info("%s is already handled", message_id)
        else:
            log.info("charged %d for %s; balance of %s is %d", amount, message_id, customer, total)
        self.answer(HTTPStatus.OK)

    def answer(self, status: HTTPStatus, text: str = "") -> None:
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def amount_of(body: bytes) -> int | None:
    try:
        amount = json.loads(body)["amount"]
    except (ValueError, KeyError, TypeError):
        return None
    return amount if type(amount) is int and 0 <= amount <= MAX_AMOUNT else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--database", default="accounts.db")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with Server((options.host, options.port), Accounts(options.database)) as server:
        log.info("listening on http://%s:%d/orders", options.host, server.server_port)
        server.serve_forever()


if __name__ == "__main__":
    main()
