package peers;

import java.time.Duration;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.retrytopic.RetryTopicConfiguration;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationBuilder;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationSupport;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/** Spring Kafka, which can use one thread for each partition and no more. */
final class SpringKafka {
  private SpringKafka() {}

  static AutoCloseable start(Tally tally, Class<?> style) {
    var context = new AnnotationConfigApplicationContext();
    context.registerBean(Tally.class, () -> tally);
    context.register(style);
    context.refresh();
    return context;
  }

  /** It has no stack trace, whose cost is the handler's and not the framework's. */
  private static class Failure extends RuntimeException {
    private static final long serialVersionUID = 1;

    Failure(String message) {
      super(message, null, false, false);
    }
  }

  private static final class Poison extends Failure {
    private static final long serialVersionUID = 1;

    Poison() {
      super("malformed");
    }
  }

  private static void handle(Tally tally, ConsumerRecord<String, byte[]> record) {
    switch (tally.handle(record.value())) {
      case TRANSIENT -> throw new Failure("busy");
      case POISON -> throw new Poison();
      case DONE -> {}
    }
  }

  /** Goes on from memory after a failure, where the default would fetch the records again. */
  private static void tune(DefaultErrorHandler errors) {
    errors.setSeekAfterError(false);
    errors.setLogLevel(KafkaException.Level.DEBUG);
  }

  static class Clients {
    @Bean
    KafkaTemplate<String, byte[]> kafkaTemplate() {
      return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(Job.producer()));
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, byte[]> kafkaListenerContainerFactory() {
      var factory = new ConcurrentKafkaListenerContainerFactory<String, byte[]>();
      var settings = Job.consumer();
      if (Job.FAULTS) {
        // Each failure copies the rest of its poll.
        settings.put("max.poll.records", 100);
      }
      factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings));
      factory.setConcurrency(Math.min(Job.CONCURRENCY, Job.PARTITIONS));
      var properties = factory.getContainerProperties();
      properties.setMicrometerEnabled(false);
      // The defaults would add a commit and an idle poll to every retry.
      properties.setAckMode(AckMode.TIME);
      properties.setAckTime(200);
      properties.setSyncCommits(false);
      properties.setPollTimeout(Job.BACKOFF_MILLIS);
      properties.setPollTimeoutWhilePaused(Duration.ZERO);
      return factory;
    }
  }

  /** A failure holds up its partition, so keys stay in order. */
  @Import(Clients.class)
  static class Blocking {
    @Bean
    ConcurrentMessageListenerContainer<String, byte[]> container(
        ConcurrentKafkaListenerContainerFactory<String, byte[]> factory,
        KafkaTemplate<String, byte[]> template,
        Tally tally) {
      var recoverer =
          new DeadLetterPublishingRecoverer(
              template, (record, error) -> new TopicPartition(Job.DEAD_LETTERS, -1));
      var errors =
          new DefaultErrorHandler(
              recoverer, new FixedBackOff(Job.BACKOFF_MILLIS, Job.ATTEMPTS - 1));
      errors.addNotRetryableExceptions(Poison.class);
      tune(errors);
      var container = factory.createContainer(Job.SOURCE);
      container.setCommonErrorHandler(errors);
      container.setupMessageListener(
          (MessageListener<String, byte[]>) record -> handle(tally, record));
      return container;
    }
  }

  /** A failure moves to a retry topic, so its key's later messages overtake it. */
  @EnableKafka
  @Configuration
  @Import(Clients.class)
  static class RetryTopics extends RetryTopicConfigurationSupport {
    private final Tally tally;

    RetryTopics(Tally tally) {
      this.tally = tally;
    }

    @Override
    protected void configureCustomizers(CustomizersConfigurer customizers) {
      customizers.customizeErrorHandler(SpringKafka::tune);
    }

    @Bean
    static TaskScheduler scheduler() {
      return new ThreadPoolTaskScheduler();
    }

    @Bean
    static RetryTopicConfiguration retries(KafkaTemplate<String, byte[]> template) {
      return RetryTopicConfigurationBuilder.newInstance()
          .fixedBackOff(Job.BACKOFF_MILLIS)
          .maxAttempts(Job.ATTEMPTS)
          .useSingleTopicForSameIntervals()
          .notRetryOn(Poison.class)
          .traversingCauses()
          .retryTopicSuffix("." + Job.NAME + ".retry")
          .dltSuffix("." + Job.NAME + ".dlq")
          .doNotAutoCreateRetryTopics()
          .autoStartDltHandler(false)
          .create(template);
    }

    @KafkaListener(topics = "#{systemProperties['source']}")
    void listen(ConsumerRecord<String, byte[]> record) {
      handle(tally, record);
    }
  }
}
