"""The process that `children.fork_connected` starts. It reads its connection and its work from standard input."""

import ctypes
import pickle
import socket
import sys

import win32api

from orchestrator.host import processes


def main() -> None:
    # A console event is meant for the tasks that share our console. They inherit whether Ctrl-C is ignored.
    win32api.SetConsoleCtrlHandler(lambda _event: True, True)
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    processes.adopt_orphans()
    connection = socket.fromshare(pickle.load(sys.stdin.buffer))
    connection.setblocking(True)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    pickle.load(sys.stdin.buffer)(connection)


if __name__ == "__main__":
    main()
