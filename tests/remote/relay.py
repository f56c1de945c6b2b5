"""Stands between the laptop and the login node, and breaks the connection in place of passing on one message.

usage: relay.py KIND LATE COMMAND...

With a path for LATE, the login node notices nothing, and gets the message once that file exists.
"""

import json
import os
import struct
import subprocess
import sys
import threading
import time

kind, late, *command = sys.argv[1:]
login = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
is_ready = threading.Event()


def pass_on(data, target):
    target.write(data)
    target.flush()


def pass_messages(source, target):
    while len(head := source.read(8)) == 8:
        text, payload = map(source.read, struct.unpack("!II", head))
        if json.loads(text)[0] == kind:
            if late and os.fork() == 0:
                os.closerange(0, 3)
                for _ in range(600):
                    time.sleep(0 if os.path.exists(late) else 0.1)
                os.write(login.stdin.fileno(), head + text + payload)
                while os.read(login.stdout.fileno(), 4096):
                    pass
                os.remove(late)
            break
        pass_on(head + text + payload, target)
    os._exit(255)


def from_laptop():
    while sys.stdin.buffer.peek() and not is_ready.is_set():
        pass_on(sys.stdin.buffer.read1(), login.stdin)
    pass_messages(sys.stdin.buffer, login.stdin)


threading.Thread(target=from_laptop).start()
for line in login.stdout:
    if line.endswith(b" ready\n"):
        is_ready.set()
    pass_on(line, sys.stdout.buffer)
    if is_ready.is_set():
        pass_messages(login.stdout, sys.stdout.buffer)
os._exit(255)
