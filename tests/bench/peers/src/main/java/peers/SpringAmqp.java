package peers;

import java.net.URI;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;

/** Spring AMQP with one consumer, which is the most that keeps a queue's keys in order. */
final class SpringAmqp {
  private SpringAmqp() {}

  static AutoCloseable start(Tally tally) {
    var connections = new CachingConnectionFactory(URI.create(Job.ADDRESS));
    var container = new DirectMessageListenerContainer(connections);
    container.setQueueNames(Job.SOURCE);
    container.setPrefetchCount(Job.PREFETCH);
    container.setMessagesPerAck(Job.PREFETCH / 4);
    container.setMicrometerEnabled(false);
    container.setMessageListener(message -> tally.handle(message.getBody()));
    container.afterPropertiesSet();
    container.start();
    return () -> {
      container.stop();
      connections.destroy();
    };
  }
}
