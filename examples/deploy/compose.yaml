# One Kafka node, the Python handler, and retake between them.
services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      # retake needs transactions, which by default need three nodes.
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  topic:
    image: apache/kafka:4.1.0
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic orders --partitions 3
    restart: on-failure
    depends_on: [kafka]

  handler:
    image: python:3.13-slim
    command: python /app/handler.py --host 0.0.0.0 --database /data/accounts.db
    init: true
    volumes:
      - ../http-handler:/app:ro
      - accounts:/data

  retake:
    build:
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    volumes:
      # The folder, not the file: a mounted file misses an editor's save by rename.
      - .:/etc/retake:ro
    ports: ["127.0.0.1:9464:9464"]
    # Longer than handler.drain_timeout, so that the last checkpoint is saved.
    stop_grace_period: 45s
    depends_on:
      topic: { condition: service_completed_successfully }
      handler: { condition: service_started }

volumes:
  accounts:
