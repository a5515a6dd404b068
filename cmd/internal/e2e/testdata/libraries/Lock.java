import static java.nio.file.StandardOpenOption.*;

import java.nio.channels.*;
import java.nio.file.Path;
import java.util.concurrent.*;

class Lock {
    public static void main(String[] args) throws Exception {
        String how = args[0];
        FileChannel file = FileChannel.open(Path.of(args[1]), CREATE, READ, WRITE);
        if (how.equals("timeout")) {
            CompletableFuture.delayedExecutor(500, TimeUnit.MILLISECONDS).execute(Thread.currentThread()::interrupt);
        }
        FileLock lock;
        try {
            lock = how.equals("try") ? file.tryLock() : file.lock(0, Long.MAX_VALUE, how.equals("share"));
        } catch (FileLockInterruptionException e) {
            lock = null;
        }
        System.out.println(lock == null ? "busy" : "got");
        if (lock != null) {
            System.in.read();
            lock.release();
            System.in.readAllBytes();
        }
    }
}
