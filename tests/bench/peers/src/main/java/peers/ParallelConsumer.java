package peers;

import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.OutputStream;
import java.io.PrintStream;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Confluent's Parallel Consumer, in key order. It retries in memory. */
final class ParallelConsumer {
  private static final int BUFFER = 2_000;

  private ParallelConsumer() {}

  static AutoCloseable start(Tally tally) {
    Producer<String, byte[]> producer = new KafkaProducer<>(Job.producer());
    var settings = Job.consumer();
    settings.put("max.poll.records", 1_000);
    var consumer = new BoundedConsumer(settings, 2 * BUFFER);
    var options =
        ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(consumer)
            .ordering(ProcessingOrder.KEY)
            .maxConcurrency(Job.CONCURRENCY)
            .messageBufferSize(BUFFER)
            .retryDelayProvider(record -> Duration.ofMillis(Job.BACKOFF_MILLIS))
            .build();
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(Job.SOURCE));
    processor.poll(
        context -> {
          switch (tally.handle(context.value())) {
            case TRANSIENT -> throw new Busy();
            case POISON -> deadLetter(producer, context.key(), context.value());
            case DONE -> {}
          }
          consumer.finishedOne();
        });
    return () -> {
      // It logs a stack trace when it is closed with work in hand.
      System.setErr(new PrintStream(OutputStream.nullOutputStream()));
      processor.close();
      producer.close();
    };
  }

  /** The library logs any other exception as an error. */
  private static final class Busy extends PCRetriableException {
    private static final long serialVersionUID = 1;

    /** A stack trace's cost is the handler's and not the library's. */
    @Override
    public synchronized Throwable fillInStackTrace() {
      return this;
    }
  }

  /** The library has no dead letters; its manual leaves them to the handler. */
  private static void deadLetter(Producer<String, byte[]> producer, String key, byte[] body) {
    try {
      producer.send(new ProducerRecord<>(Job.DEAD_LETTERS, key, body)).get();
    } catch (InterruptedException | ExecutionException error) {
      throw new IllegalStateException("cannot write a dead letter", error);
    }
  }
}
