"""A web server, a model endpoint and a user's proxy in one. usage: ADDRESS PORT LOG [CERTIFICATE KEY]"""

import http.server
import json
import select
import socket
import ssl
import sys
import threading

address, port, log = sys.argv[1:4]
first_part_was_read = threading.Event()


class Site(http.server.SimpleHTTPRequestHandler):
    def log_request(self, code="-", size="-"):
        login = self.headers["Authorization"] or self.headers["Proxy-Authorization"]
        for name in "x-api-key", "api-key":
            if self.headers[name]:
                login = f"{login} {name} {self.headers[name]}"
        with open(log, "a") as file:
            print(self.command, self.path, login, file=file)

    def answer(self, code, kind, text, **headers):
        self.send_response(code)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path.endswith("/models"):
            first_part_was_read.set()
            self.answer(200, "application/json", '{"object": "list", "data": []}')
        elif self.path.endswith("/echo"):
            self.answer(401, "text/plain", f"rejected: {self.headers['Authorization']}")
        elif "/away/" in self.path:
            self.answer(302, "text/plain", "", Location="http://" + self.path.split("/away/")[1])
        else:
            super().do_GET()

    def do_POST(self):
        """Of a stream, it sends the second part only once the client has shown that it has the first."""
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = request["model"]
        if not request.get("stream"):
            # Anthropic's fields, and OpenAI's.
            said = f"{model} says hello"
            message = {"content": [{"type": "text", "text": said}], "choices": [{"message": {"content": said}}]}
            return self.answer(200, "application/json", json.dumps(message))

        def event(text):
            return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"

        first_part_was_read.clear()
        self.answer(200, "text/event-stream", event(f"{model} says"))
        if first_part_was_read.wait(30):
            self.wfile.write((event("hello") + "data: [DONE]\n\n").encode())

    def do_CONNECT(self):
        host, far_port = self.path.rsplit(":", 1)
        with socket.create_connection((host, int(far_port))) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


server = http.server.ThreadingHTTPServer((address, int(port)), Site)
if sys.argv[4:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[4:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
