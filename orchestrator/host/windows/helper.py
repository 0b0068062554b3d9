"""The process that `children.fork_connected` starts. It reads its connection and its work from standard input."""

import ctypes
import pickle
import socket
import sys

import win32api
import win32con

from orchestrator.host import processes


def main() -> None:
    # A console event is meant for the tasks that share our console. They inherit whether Ctrl-C is ignored.
    win32api.SetConsoleCtrlHandler(lambda _event: True, True)
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    # Tasks inherit this too. Without it, a program that lacks a DLL waits behind a dialog, and does not fail.
    ctypes.windll.kernel32.SetErrorMode(win32con.SEM_FAILCRITICALERRORS | win32con.SEM_NOOPENFILEERRORBOX)
    processes.adopt_orphans()
    connection = socket.fromshare(pickle.load(sys.stdin.buffer))
    connection.setblocking(True)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    pickle.load(sys.stdin.buffer)(connection)


if __name__ == "__main__":
    main()
