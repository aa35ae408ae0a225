"""A chat client that shares no code with tailfault. It prints a line of JSON for each answer, until killed.

python agreement_client.py HOST PORT REQUESTS_PER_S TOKENS
"""

import http.client
import itertools
import json
import sys
import threading
import time


def ask(host: str, port: int, number: int, tokens: int) -> None:
    prompt = f"[{number:08x}] " + "cat dog sun " * 7
    body = {"messages": [{"role": "user", "content": prompt}], "stream": True}
    body |= {"max_tokens": tokens, "ignore_eos": True}
    sent_s, tokens_s = time.time(), []
    connection = http.client.HTTPConnection(host, port, timeout=120)
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    for line in connection.getresponse():
        if line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["delta"].get("content"):
            tokens_s.append(time.time())
    connection.close()
    print(json.dumps({"sent_s": sent_s, "tokens_s": tokens_s}) + "\n", end="", flush=True)


if __name__ == "__main__":
    host, port, rate, tokens = sys.argv[1:]
    for number in itertools.count():
        threading.Thread(target=ask, args=(host, int(port), number, int(tokens))).start()
        time.sleep(1 / float(rate))
