"""Uses `COMMAND... bash` as a person at a terminal would, and fails if the shell does not answer as it should."""

import os
import pty
import signal
import sys
import termios

signal.alarm(60)
master, slave = pty.openpty()
termios.tcsetwinsize(master, (30, 100))
settings = termios.tcgetattr(slave)
child = os.fork()
if child == 0:
    os.login_tty(slave)
    os.environ["TERM"] = "vt100"
    os.execv(sys.argv[1], sys.argv[1:] + ["env", "PS1=ready> ", "bash", "--norc"])


def answer(keys, expected):
    os.write(master, keys)
    seen = b""
    while expected not in seen:
        seen += os.read(master, 1)
        sys.stdout.buffer.write(seen[-1:])
        sys.stdout.flush()


answer(b"", b"ready> ")
answer(b"echo $TERM $(stty size) >/dev/tty\r", b"vt100 30 100")
termios.tcsetwinsize(master, (40, 120))
answer(b"until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re$()sized\r", b"resized")
answer(b"sh -c 'echo wait$()ing; exec sleep 600'\r", b"waiting")
answer(b"\x1a", b"Stopped")
answer(b"kill -9 %1; wait; sh -c 'echo wait$()ing; exec sleep 600'\r", b"waiting")
answer(b"\x03", b"ready> ")
answer(b"echo status $?\r", b"status 130")
answer(b"echo b$()ye; exit 7\r", b"bye")
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
assert termios.tcgetattr(slave) == settings
