package peers;

import java.util.logging.Level;
import java.util.logging.Logger;

/** Runs one peer until it has finished every message, and prints what was measured. */
public final class Main {
  private Main() {}

  public static void main(String[] arguments) {
    Logger.getLogger("").setLevel(Level.SEVERE);
    var errors = System.err;
    int status = 1;
    try {
      Tally tally = new Tally();
      AutoCloseable peer = start(tally);
      String sample = tally.sample();
      peer.close();
      System.out.println(sample);
      status = 0;
    } catch (Exception error) {
      error.printStackTrace(errors);
    }
    System.exit(status);
  }

  private static AutoCloseable start(Tally tally) throws Exception {
    return switch (Job.CONTENDER) {
      case "spring-kafka" -> SpringKafka.start(tally, SpringKafka.Blocking.class);
      case "spring-retry-topics" -> SpringKafka.start(tally, SpringKafka.RetryTopics.class);
      case "spring-amqp" -> SpringAmqp.start(tally);
      case "parallel-consumer" -> ParallelConsumer.start(tally);
      default -> throw new IllegalArgumentException("there is no peer " + Job.CONTENDER);
    };
  }
}
