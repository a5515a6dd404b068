import fcntl, signal, sys

library, how, path = sys.argv[1:]
timeout = {"try": 0, "timeout": 0.5}.get(how)


def standard(call):
    def give_up(*_):
        raise BlockingIOError

    f = open(path, "w+")
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, timeout or 0)
    try:
        call(f, {"try": fcntl.LOCK_EX | fcntl.LOCK_NB, "share": fcntl.LOCK_SH}.get(how, fcntl.LOCK_EX))
    except BlockingIOError:
        return None
    return lambda: call(f, fcntl.LOCK_UN)


def flock():
    return standard(fcntl.flock)


def lockf():
    return standard(fcntl.lockf)


def filelock():
    import filelock

    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=-1 if timeout is None else timeout)
    except filelock.Timeout:
        return None
    return lock.release


def portalocker():
    import portalocker

    flags = (portalocker.LOCK_SH if how == "share" else portalocker.LOCK_EX) | portalocker.LOCK_NB
    lock = portalocker.Lock(path, timeout=600 if timeout is None else timeout, flags=flags)
    try:
        lock.acquire()
    except portalocker.AlreadyLocked:
        return None
    return lock.release


def fasteners():
    import fasteners

    if how == "share":
        lock = fasteners.InterProcessReaderWriterLock(path)
        return lock.acquire_read_lock() and lock.release_read_lock
    lock = fasteners.InterProcessLock(path)
    return lock.acquire(blocking=how != "try", timeout=timeout) and lock.release


release = globals()[library]()
print("got" if release else "busy", flush=True)
if release:
    sys.stdin.readline()
    release()
    sys.stdin.read()
