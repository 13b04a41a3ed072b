package peers;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;

/**
 * A consumer that hands over no records while too many are unfinished.
 *
 * <p>Parallel Consumer pauses its consumer at most once a second, whatever its buffer's size. A
 * broker on the same machine delivers a million records in that time, and they fill the heap.
 */
final class BoundedConsumer extends KafkaConsumer<String, byte[]> {
  private static final Duration REST = Duration.ofMillis(2);

  private final int limit;
  private final AtomicInteger unfinished = new AtomicInteger();

  BoundedConsumer(Map<String, Object> settings, int limit) {
    super(settings);
    this.limit = limit;
  }

  @Override
  public ConsumerRecords<String, byte[]> poll(Duration timeout) {
    if (unfinished.get() > limit && paused().isEmpty()) {
      LockSupport.parkNanos(REST.toNanos());
      return ConsumerRecords.empty();
    }
    var records = super.poll(timeout);
    unfinished.addAndGet(records.count());
    return records;
  }

  void finishedOne() {
    unfinished.decrementAndGet();
  }
}
