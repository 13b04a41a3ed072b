import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafkaRetryTopic;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.retrytopic.RetryTopicConfiguration;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationBuilder;
import org.springframework.scheduling.concurrent.SimpleAsyncTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * Fails every record of two topics, so that Spring Kafka writes both of its families of dead-letter
 * headers. The properties `brokers`, `plain` and `retried` name them. It runs until it is killed.
 */
@Configuration(proxyBeanMethods = false)
@EnableKafkaRetryTopic
public final class DeadLetters {
  private static final String SERIALIZATION = "org.apache.kafka.common.serialization.";

  public static void main(String[] arguments) throws InterruptedException {
    try (var context = new AnnotationConfigApplicationContext(DeadLetters.class)) {
      context.registerShutdownHook();
      new CountDownLatch(1).await();
    }
  }

  @KafkaListener(topics = "${plain}", groupId = "${plain}")
  public void plain(String body) {
    throw new IllegalStateException("no stock for " + body + " in Zürich");
  }

  @KafkaListener(topics = "${retried}", groupId = "${retried}")
  public void retried(String body) {
    plain(body);
  }

  @Bean
  KafkaTemplate<String, String> template() {
    return new KafkaTemplate<>(
        new DefaultKafkaProducerFactory<>(
            Map.of(
                "bootstrap.servers", System.getProperty("brokers"),
                "key.serializer", SERIALIZATION + "StringSerializer",
                "value.serializer", SERIALIZATION + "StringSerializer")));
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
      KafkaTemplate<String, String> template) {
    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(
        new DefaultKafkaConsumerFactory<>(
            Map.of(
                "bootstrap.servers", System.getProperty("brokers"),
                "auto.offset.reset", "earliest",
                "key.deserializer", SERIALIZATION + "StringDeserializer",
                "value.deserializer", SERIALIZATION + "StringDeserializer")));
    factory.setCommonErrorHandler(
        new DefaultErrorHandler(
            new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0)));
    return factory;
  }

  @Bean
  RetryTopicConfiguration retries(KafkaTemplate<String, String> template) {
    return RetryTopicConfigurationBuilder.newInstance()
        .includeTopic(System.getProperty("retried"))
        .maxAttempts(3)
        .fixedBackOff(10)
        .useSingleTopicForSameIntervals()
        .doNotAutoCreateRetryTopics()
        .autoStartDltHandler(false)
        .create(template);
  }

  @Bean
  SimpleAsyncTaskScheduler scheduler() {
    return new SimpleAsyncTaskScheduler();
  }
}
