package peers;

import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** What to run, as the benchmark gives it in system properties. */
final class Job {
  static final String CONTENDER = System.getProperty("contender");
  static final String ADDRESS = System.getProperty("address");
  static final String SOURCE = System.getProperty("source");
  static final String NAME = System.getProperty("name");
  static final String DEAD_LETTERS = SOURCE + "." + NAME + ".dlq";
  static final int MESSAGES = Integer.getInteger("messages");
  static final int KEYS = Integer.getInteger("keys");
  static final int PARTITIONS = Integer.getInteger("partitions");
  static final int CONCURRENCY = Integer.getInteger("concurrency");
  static final int PREFETCH = Integer.getInteger("prefetch");
  static final int SPAN_START = Integer.getInteger("spanStart");
  static final int SPAN_END = Integer.getInteger("spanEnd");
  static final int WARM_UP_MILLIS = Integer.getInteger("warmUp");
  static final int PATIENCE_MILLIS = Integer.getInteger("patience");
  static final int DELAY_MILLIS = Integer.getInteger("delay");
  static final int BACKOFF_MILLIS = Integer.getInteger("backoff");
  static final boolean FAULTS = Boolean.getBoolean("faults");
  static final int ATTEMPTS = 5;

  private Job() {}

  static Map<String, Object> consumer() {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", ADDRESS);
    settings.put("group.id", NAME);
    settings.put("auto.offset.reset", "earliest");
    settings.put("enable.auto.commit", false);
    settings.put("isolation.level", "read_committed");
    settings.put("max.poll.records", 5000);
    settings.put("receive.buffer.bytes", -1);
    settings.put("enable.metrics.push", false);
    settings.put("key.deserializer", StringDeserializer.class);
    settings.put("value.deserializer", ByteArrayDeserializer.class);
    return settings;
  }

  static Map<String, Object> producer() {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", ADDRESS);
    // Each send is awaited, so waiting for a batch would only slow it.
    settings.put("linger.ms", 0);
    settings.put("enable.metrics.push", false);
    settings.put("key.serializer", StringSerializer.class);
    settings.put("value.serializer", ByteArraySerializer.class);
    return settings;
  }
}
