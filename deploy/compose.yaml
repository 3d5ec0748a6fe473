# The full stack on one machine:  docker compose --file deploy/compose.yaml up --build
#
# Phones call the replicas, on ports 8001 and 8002. The console and /api are on port 8000.
# All three listen on loopback only, so put a proxy that ends TLS in front of them.

x-tapsplit: &tapsplit
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  stop_grace_period: 45s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  control:
    <<: *tapsplit
    command: [serve, --host, 0.0.0.0, --redis, "redis://redis:6379", --kafka, "kafka:9092", --no-consumer]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["store:/data"]
    depends_on: [redis, kafka]

  # Each gets a volume of its own, for its last revision and for fetch records while Kafka is down.
  replica:
    <<: *tapsplit
    command: [serve, --host, 0.0.0.0, --redis, "redis://redis:6379", --kafka, "kafka:9092", --no-consumer]
    ports: ["127.0.0.1:8001-8002:8000"]
    deploy:
      replicas: 2
    depends_on: [redis, kafka]

  consumer:
    <<: *tapsplit
    command: [consume, --kafka, "kafka:9092"]
    volumes: ["store:/data"]
    deploy:
      replicas: 2
    healthcheck:
      disable: true
    depends_on:
      kafka:
        condition: service_healthy

  redis:
    image: redis:8
    # Servers put back what Redis loses, but some sticky units are left out until they have.
    command: [redis-server, --appendonly, "yes"]
    restart: unless-stopped
    volumes: ["redis:/data"]

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 10s
      timeout: 20s
      start_period: 60s

volumes:
  store:
  redis:
  kafka:
