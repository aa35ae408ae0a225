"""The guest's end of the QEMU rig: calls each function that the host sends, and sends back its result."""

import pickle
import traceback
from pathlib import Path


def serve(port):
    with port.open("r+b", buffering=0) as line, open(line.fileno(), "rb", closefd=False) as errands:
        while errands.peek(1):
            try:
                function, arguments = pickle.load(errands)
                answer = pickle.dumps((function(*arguments), None))
            except BaseException:
                answer = pickle.dumps((None, traceback.format_exc()))
            while answer:
                answer = answer[line.write(answer) :]


if __name__ == "__main__":
    (only_port,) = Path("/dev").glob("vport*p1")
    serve(only_port)
