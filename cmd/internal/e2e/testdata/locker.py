"""Runs the lines that a test sends to a socket, and answers each with its value or errno."""
import builtins, ctypes, errno, fcntl, os, signal, socket, struct, subprocess, sys, threading
from os import *
from fcntl import flock, lockf
from fcntl import LOCK_EX as EX, LOCK_NB as NB, LOCK_SH as SH, LOCK_UN as UN
from fcntl import F_RDLCK as READ, F_UNLCK as UNLOCK, F_WRLCK as WRITE

LOCK = "hhqqi4x"


def rw(path, flags=0):
    return os.open(path, O_RDWR | O_CREAT | flags)


def ofd(fd, kind, command=fcntl.F_OFD_SETLK):
    fcntl.fcntl(fd, command, struct.pack(LOCK, kind, 0, 0, 0, 0))


def rival(fd, kind, command=fcntl.F_GETLK):
    kind, _, start, length, pid = struct.unpack(LOCK, fcntl.fcntl(fd, command, struct.pack(LOCK, kind, 0, 7, 1, 0)))
    return "none" if kind == UNLOCK else f"{'read' if kind == READ else 'write'} {start}+{length} {pid}"


def content(path):
    with builtins.open(path, "rb") as f:
        return f.read()


def child():
    if fork() == 0:
        serve()


def end_first_thread():
    threading.Thread(target=serve).start()
    libc = ctypes.CDLL(None)
    libc.syscall({"x86_64": 60, "aarch64": 93}[uname().machine], 0)


def serve():
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(sys.argv[1])
    peer.sendall(b"%d\n" % getpid())
    for line in peer.makefile():
        try:
            try:
                code = compile(line, "test", "eval")
            except SyntaxError:
                code = compile(line, "test", "exec")
            value = eval(code, globals())
        except OSError as e:
            value = {errno.EAGAIN: "EAGAIN", errno.EDEADLK: "EDEADLK"}.get(e.errno, errno.errorcode[e.errno])
        except Exception as e:
            value = repr(e)
        peer.sendall(f"{'ok' if value is None else value}\n".encode())
    os._exit(0)


serve()
