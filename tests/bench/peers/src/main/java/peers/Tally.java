package peers;

import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLongArray;

/** The handler that every peer calls: the twin of tally.rs. */
final class Tally {
  enum Answer {
    DONE,
    TRANSIENT,
    POISON
  }

  private record Mark(int count, long nanos, long cpuNanos) {}

  private final OperatingSystemMXBean system =
      ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
  private final AtomicLongArray finished = new AtomicLongArray(Job.MESSAGES / 64 + 1);
  private final AtomicLongArray failed = new AtomicLongArray(Job.MESSAGES / 64 + 1);
  private final AtomicIntegerArray turns = new AtomicIntegerArray(Job.KEYS);
  private final AtomicInteger count = new AtomicInteger();
  private final AtomicInteger outOfOrder = new AtomicInteger();
  private final AtomicInteger repeats = new AtomicInteger();
  private final AtomicInteger poisoned = new AtomicInteger();
  private final CountDownLatch begun = new CountDownLatch(1);
  private final CompletableFuture<Mark> start = new CompletableFuture<>();
  private final CompletableFuture<Mark> end = new CompletableFuture<>();
  private volatile boolean cutShort;

  Answer handle(byte[] body) {
    if (Job.DELAY_MILLIS > 0 && !cutShort) {
      sleep();
    }
    int number = field(body, 6);
    long fate = Job.FAULTS && !cutShort ? mix(number, 2) % 1000 : 999;
    if (fate >= 1 && fate <= 100 && set(failed, number)) {
      return Answer.TRANSIENT;
    }
    Answer answer = fate == 0 ? Answer.POISON : Answer.DONE;
    if (!set(finished, number)) {
      repeats.incrementAndGet();
      return answer;
    }
    if (answer == Answer.POISON) {
      poisoned.incrementAndGet();
    }
    int turn = field(body, 22);
    if (turns.getAndSet(field(body, 14), turn + 1) != turn) {
      outOfOrder.incrementAndGet();
    }
    passed(count.incrementAndGet());
    return answer;
  }

  private void passed(int done) {
    if (done == 1) {
      begun.countDown();
    } else if (done == Job.SPAN_START) {
      start.complete(mark());
    } else if (done == Job.SPAN_END) {
      end.complete(mark());
    }
  }

  /**
   * Waits until every message is finished, and gives the sample as JSON.
   *
   * <p>A peer that would need minutes is warmed up and measured for a fixed time instead. The
   * failures then stop, and it must show that it has skipped none of as many messages as it had
   * finished.
   */
  String sample() throws InterruptedException, IOException {
    begun.await();
    Mark first = await(start, Job.WARM_UP_MILLIS);
    Mark last = await(end, Job.PATIENCE_MILLIS);
    boolean partial = first.count() < Job.SPAN_START || last.count() < Job.SPAN_END;
    cutShort = partial;
    int owed = partial ? last.count() : Job.MESSAGES;
    for (int number = 0; number < owed; number++) {
      while ((finished.get(number / 64) & 1L << number) == 0) {
        Thread.sleep(10);
      }
    }
    return String.format(
        Locale.ROOT,
        """
        {"count":%d,"seconds":%f,"cpu_seconds":%f,"peak_bytes":%d,\
        "out_of_order":%d,"repeats":%d,"poisoned":%d,"cut_short":%b}""",
        last.count() - first.count(),
        (last.nanos() - first.nanos()) / 1e9,
        (last.cpuNanos() - first.cpuNanos()) / 1e9,
        peakBytes(),
        outOfOrder.get(),
        repeats.get(),
        poisoned.get(),
        partial);
  }

  private Mark await(CompletableFuture<Mark> edge, int millis) {
    Mark reached = edge.completeOnTimeout(null, millis, TimeUnit.MILLISECONDS).join();
    return reached == null ? mark() : reached;
  }

  private Mark mark() {
    return new Mark(count.get(), System.nanoTime(), system.getProcessCpuTime());
  }

  private static long peakBytes() throws IOException {
    String line =
        Files.readAllLines(Path.of("/proc/self/status")).stream()
            .filter(text -> text.startsWith("VmHWM:"))
            .findFirst()
            .orElseThrow();
    return Long.parseLong(line.replaceAll("\\D", "")) << 10;
  }

  private static void sleep() {
    try {
      Thread.sleep(Job.DELAY_MILLIS);
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
    }
  }

  /** Says whether the bit was clear. */
  private static boolean set(AtomicLongArray bits, int index) {
    long bit = 1L << index;
    return (bits.getAndAccumulate(index / 64, bit, (old, added) -> old | added) & bit) == 0;
  }

  private static int field(byte[] body, int at) {
    int sum = 0;
    for (int i = at; i < at + 8; i++) {
      sum = sum << 4 | (body[i] & 15) + 9 * (body[i] >> 6);
    }
    return sum;
  }

  private static long mix(int number, long salt) {
    long x = (number + (salt << 32)) * 0x9e3779b97f4a7c15L;
    x = (x ^ x >>> 32) * 0xd6e8feb86659fd93L;
    return (x ^ x >>> 32) >>> 1;
  }
}
