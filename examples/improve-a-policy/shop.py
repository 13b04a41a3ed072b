#!/usr/bin/env python3
"""Runs retake for about two minutes against a shop that has a bad day, and prints the totals.

usage: shop.py CONFIG [RETAKE]

Ten orders arrive each second for 90 seconds. The same ones fail in every run:

- from 15 s to 35 s the service is down, and answers 503 to everything;
- from 50 s to 75 s it throttles every fifth customer with 429;
- one order in 60 is declined with 402, and one in 150 always meets a bug, with 500.
"""

import json
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ORDERS = 900
PER_SECOND = 10
PORT = 8471


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    opened = 0.0
    statuses: tuple[int, ...] = ()
    lock = threading.Lock()

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, text = answer(order["id"], order["customer"], time.monotonic() - Shop.opened)
        with Shop.lock:
            Shop.statuses += (status,)
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def answer(order: int, customer: int, second: float) -> tuple[int, str]:
    if 15 <= second < 35:
        return 503, "the database is restarting"
    if 50 <= second < 75 and customer % 5 == 0:
        return 429, f"customer {customer} is over the quota"
    if order % 60 == 7:
        return 402, f"the card of order {order} was declined"
    if order % 150 == 11:
        return 500, f"NullPointerException in the address of order {order}"
    return 200, ""


def publish(topic: Path) -> None:
    customers = random.Random(1)
    with topic.open("a", buffering=1) as out:
        for order in range(ORDERS):
            time.sleep(max(0.0, Shop.opened + order / PER_SECOND - time.monotonic()))
            customer = customers.randrange(2000)
            body = {"id": order, "customer": customer}
            print(json.dumps({"key": f"c-{customer}", "body": body}), file=out)


def main(config: Path, retake: str) -> None:
    data = config.parent / "data"
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()
    (data / "orders.jsonl").touch()
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Shop)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def ledger() -> dict[str, int]:
        status = subprocess.check_output([retake, "-c", config, "status", "--json"], text=True)
        source = json.loads(status.splitlines()[0])
        return {name: source[name] for name in ("waiting", "parked", "dead")}

    with (data / "retake.log").open("w") as log:
        host = subprocess.Popen([retake, "-c", config, "run"], stderr=log)
    try:
        while "took over" not in (data / "retake.log").read_text():
            if host.poll() is not None:
                sys.exit((data / "retake.log").read_text())
            time.sleep(0.1)
        Shop.opened = time.monotonic()
        publish(data / "orders.jsonl")
        time.sleep(2)
        while ledger()["waiting"] > 0:
            time.sleep(2)
    finally:
        host.send_signal(signal.SIGTERM)
        host.wait()
    failed = sum(status != 200 for status in Shop.statuses)
    print(json.dumps({"calls": len(Shop.statuses), "failed_calls": failed, **ledger()}))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) == 3 else "retake")
